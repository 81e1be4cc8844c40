"""pyhf's likelihood-scan intervals on a run's exported workspace, beside the run's own.

Run `python -m analyses.studies.pyhf_export DIR` on the folder of a finished run. pyhf sees the exported files alone.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyhf
from scipy import interpolate, stats

import hepuq
from analyses.studies._study import canvas, command, save
from hepuq.plots import style

SCANNED = ("wilks", "quadratic", "fixed")


def pyhf_scan(file: Path, coupling: str, every: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """-2 ln L less its minimum at the points of the patchset beside the workspace `file`."""
    spec = json.loads(file.read_text())
    patchset = pyhf.PatchSet(json.loads(file.with_name(f"{file.stem}_patchset.json").read_text()))
    points = []
    for patch in [patch for patch in patchset if patch.values[0] == coupling][::every]:
        workspace = patchset.apply(spec, patch.name)
        model = workspace.model()
        twice_nll = pyhf.infer.mle.fit(workspace.data(model), model, return_fitted_val=True, tolerance=1e-10)[1]
        points.append((patch.values[1], float(twice_nll)))
    values, twice_nll = np.array(points).T
    lowest = interpolate.CubicSpline(values, twice_nll)(np.linspace(values[0], values[-1], 2001)).min()
    return values, twice_nll - lowest


def ends(values: np.ndarray, t: np.ndarray, cl: float) -> np.ndarray:
    return interpolate.CubicSpline(values, t).solve(stats.chi2.ppf(cl, 1), extrapolate=False)


def main(folder: Path) -> None:
    own = [i for i in hepuq.load(folder).intervals if (i["method"], i["terms"], i["others"]) == SCANNED]
    own = [interval for interval in own if interval["data"] == own[0]["data"]]
    rows: list[dict[str, Any]] = []
    with TemporaryDirectory() as temporary, style():
        figure, axes = canvas()
        for observable, coupling in dict.fromkeys((row["observable"], row["parameter"]) for row in own):
            file = Path(temporary, f"workspace{len(rows)}.json")
            command("export", folder, "--format", "pyhf", "--observable", observable, "-o", file)
            values, t = pyhf_scan(file, coupling)
            (line,) = axes.plot(values, t, ".-", label=f"pyhf: {coupling} from {observable}")
            for interval in (i for i in own if (i["observable"], i["parameter"]) == (observable, coupling)):
                ours, theirs = np.ravel(interval["segments"]), ends(values, t, interval["cl"])
                difference = np.abs(ours - theirs).max() / (np.ptp(ours) / 2)
                rows.append({**interval, "pyhf": theirs, "difference_over_half_width": difference})
                axes.plot(ours, [stats.chi2.ppf(interval["cl"], 1)] * len(ours), "x", color=line.get_color(), ms=10)
                print(f"{observable} {coupling} {interval['cl']}: hepuq {ours}, pyhf {theirs}, apart {difference:.3%}")
        axes.set(xlabel="Coupling", ylabel=r"$-2\,\Delta\ln L$", title="Crosses: the ends of hepuq's intervals")
        axes.legend(loc="upper center", frameon=True, edgecolor="none")
    save("pyhf_export", {"format_version": 1, "intervals": rows}, figure)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
