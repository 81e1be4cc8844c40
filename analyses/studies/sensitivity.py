"""The information of the default network, of the matrix element and of the best angular observable, on each sample.

Run `python -m analyses.studies.sensitivity [CONFIG ...]`. The first 70% of each file's events were used to develop the
reconstruction and the network, and are used here to search for the angular observable. Figures are given for the last
30%, on which nothing was chosen, and for all events. Networks score each event out of fold.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import uproot
from matplotlib.figure import Figure
from numpy.typing import NDArray

import hepuq
from analyses.studies._study import OUTPUT, canvas, command, save, shipped_config
from hepuq.events import select
from hepuq.plots import style
from hepuq.symmetry import information

Values = NDArray[np.float64]

DEVELOPMENT, RESAMPLES = 0.7, 200
MIXINGS = [sign * size for size in (0.25, 0.5, 0.7, 1, 1.5, 2) for sign in (1, -1)]
LEPTONS = "(lep[0].eta - lep[1].eta) * sin(lep[0].phi - lep[1].phi)"


@dataclass(frozen=True)
class Search:
    """An angular observable is one of the `angles`, or a sum of two, times one of the even `factors`."""

    matrix_element: str
    usual: list[str]
    """Plain triple products and azimuths, with no factor. The best is given for comparison."""
    angles: list[str]
    factors: list[str]


def _triples(a: str, b: str) -> list[str]:
    """Of the two leptons with the difference of two bodies: in the laboratory, and in the frame of those bodies."""
    vectors = ["top.lepton_plus", "top.lepton_minus", f"{a} - {b}"]
    return [
        f"default(triple({', '.join(each)}){scale}, 0)"
        for each in (vectors, [f"boost({vector}, {a} + {b})" for vector in (*vectors[:2], a)])
        for scale in ("", "".join(f" / ({vector}).p" for vector in each))
    ]


SPINS = [f"top.spin_{name}" for name in ("k", "r", "k_beta2", "k_cos2", "r_beta2")]
TRIPLES = [LEPTONS, *_triples("top.top", "top.antitop"), *_triples("top.b", "top.antib")]
TOPS = Search(
    "top.interference",
    TRIPLES,
    [*TRIPLES, *SPINS],
    ["1", "top.log_rate", "top.certainty", "sqrt(top.beta2)", "(top.log_rate > 5)", "(top.log_rate > 7)"],
)
DECAYS = ["sin2phi_{}", "{}_rn", "{}_rn_cos_boost", "{}_n_cos", "{}_n_boost", "{}_nk_cos", "{}_nk_boost"]
BOSONS = Search(
    "wz.interference + wz.interference_valence",
    [LEPTONS, "wz.sin2phi_a", "wz.sin2phi_b"],
    [LEPTONS, *(f"wz.{name.format(side)}{sign}" for name in DECAYS for side in "ab" for sign in ("", " * wz.charge"))],
    ["1", *(f"exp({power} * wz.log_{scale})" for power in (1, 2, 3) for scale in ("pt", "mass"))],
)
PHOTON = Search(
    "top.interference",
    ["(lep[0].eta - photon[0].eta) * sin(lep[0].phi - photon[0].phi)", "top.spin_k"],
    [*SPINS, *(f"top.{name}" for name in ("x_g__kg", "x_g__kz_gz", "s_gz_z", "s_kz_k__gz", "s_kz_k__kz", "s_kg_k"))],
    ["1", "top.certainty", "photon[0].pt", "photon[0].pt^2", "exp(top.log_energy)"],
)
PARTON_TOPS = {"reconstruct": "dileptonic_tops", "leptons": "lep", "jets": "jet", "met": "met", "recoil": False}
SEARCHES = {"ttbar_showered": TOPS, "wz_showered": BOSONS, "ttbar": TOPS, "wz": BOSONS, "ttgamma": PHOTON}


@dataclass(frozen=True)
class Events:
    entries: NDArray[np.int64]
    sm: Values
    linear: Values

    def information(self, score: Values, rows: NDArray[Any]) -> float:
        return information(score[rows], self.sm[rows], self.linear[rows]).value

    @property
    def untouched(self) -> NDArray[np.bool_]:
        return self.entries >= DEVELOPMENT * self.entries.max()


def best_angular(search: Search, values: Mapping[str, Values], events: Events) -> tuple[str, Values]:
    """The best single angle with its factor, then the best second term for it, then the factor again."""
    rows = ~events.untouched

    def best(options: Mapping[str, Values]) -> tuple[str, Values]:
        return max(options.items(), key=lambda option: events.information(option[1], rows))

    def scaled(angles: Mapping[str, Values], factor: str) -> dict[str, Values]:
        return {name: angle * values[factor] for name, angle in angles.items()}

    angles = {name: values[name] for name in search.angles}
    name, factor = max(
        product(angles, search.factors), key=lambda pair: events.information(values[pair[0]] * values[pair[1]], rows)
    )
    sums = {name: angles[name]}
    for other, mixing in product(angles, MIXINGS):
        size = float(f"{mixing * angles[name][rows].std() / angles[other][rows].std():.2g}")
        sums[f"{name} {'-+'[size > 0]} {abs(size):g} * {other}"] = angles[name] + size * angles[other]
    name = best(scaled(sums, factor))[0]
    return best({f"({name}) * {factor}": sums[name] * values[factor] for factor in search.factors})


def network_scores(name: str, config: Any, sample: str) -> dict[str, Values]:
    """For each entry of the file: the config's network, and on showered events one that has its inputs alone."""
    shipped = {key: value for key, value in config["observables"]["cp_net"].items() if key not in ("gate", "conformal")}
    networks = {"cp_net": shipped | {"calibration": None, "model_uncertainty": None}}
    if name.endswith("showered"):
        networks["inputs_alone"] = {key: shipped[key] for key in ("learn", "inputs")}
    folder = OUTPUT / "sensitivity" / name
    hepuq.run(config | {"observables": networks, "inference": None, "bayes": None}, folder, report=False)
    with TemporaryDirectory() as temporary:
        friend = Path(temporary, "friend.root")
        command("apply", folder, config["samples"][sample]["files"], "-o", friend)
        with uproot.open(friend) as file:
            return {each: file["Friends"][each].array(library="np") for each in networks}


def measured(name: str) -> dict[str, Any]:
    config, search = shipped_config(name), SEARCHES[name]
    sample, coefficient = next(iter(config["samples"])), config["observables"]["cp_net"]["learn"]
    config |= {"samples": {sample: config["samples"][sample]}, "systematics": {}}
    texts = list(dict.fromkeys([search.matrix_element, *search.usual, *search.angles, *search.factors]))
    sections = {key: config[key] for key in ("luminosity", "samples", "objects", "selection")}
    with TemporaryDirectory() as folder:
        chosen = select(sections | {"define": config.get("define", {"top": PARTON_TOPS})}, folder, texts).samples[
            sample
        ]
        events = Events(np.array(chosen.nominal["entry"]), chosen.weight(), chosen.slope(coefficient))
        values = {text: np.array(chosen.nominal[f"value/{text}"], float) for text in texts}
    expression, angular = best_angular(search, values, events)
    usual = max(search.usual, key=lambda text: events.information(values[text], ~events.untouched))
    scores = {each: score[events.entries] for each, score in network_scores(name, config, sample).items()}
    scores |= {"matrix_element": values[search.matrix_element], "angular": angular, "usual": values[usual]}
    parts = {"untouched": np.flatnonzero(events.untouched), "all": np.arange(len(angular))}
    return {"angular": expression, "usual": usual} | {
        part: figures(scores, events, rows) for part, rows in parts.items()
    }


def figures(scores: Mapping[str, Values], events: Events, rows: NDArray[np.int64]) -> dict[str, Any]:
    """The information of each score, the network's over it, and its asymmetry in the Standard Model, with errors.

    A ratio's error is from resampling.
    """
    rng, found = np.random.default_rng(1), dict[str, Any](events=len(rows))
    resamples = [rng.choice(rows, len(rows)) for _ in range(RESAMPLES if len(rows) < 65_000 else RESAMPLES // 4)]
    spread = {name: np.array([events.information(score, each) for each in resamples]) for name, score in scores.items()}
    shares = events.sm[rows] / events.sm[rows].sum()
    for name, score in scores.items():
        result = information(score[rows], events.sm[rows], events.linear[rows])
        ratio = events.information(scores["cp_net"], rows) / result.value
        found[name] = {
            "information": [result.value, result.error],
            "network_over_this": [ratio, float((spread["cp_net"] / spread[name]).std())],
            "false_asymmetry": [float(shares @ np.sign(score[rows])), float(np.linalg.norm(shares))],
        }
    return found


def ceiling() -> dict[str, list[float]]:
    """The mean of w_lin / w_sm over all that is not measured is the optimal observable, if its model is the true one.

    At parton level it nearly is. So its information, as the integral converges, bounds that of any observable. The
    slope of the true ratio against it, which is 1 for a true mean, tests that.
    """
    config, found = shipped_config("ttbar"), {}
    define = {f"top{points}": PARTON_TOPS | {"points": points} for points in (12, 48, 144)}
    sections = {"samples": {"ttbar": config["samples"]["ttbar"] | {"fraction": 0.2}}, "define": define}
    sections |= {key: config[key] for key in ("luminosity", "objects", "selection")}
    with TemporaryDirectory() as folder:
        sample = select(sections, folder, [f"{name}.interference" for name in define]).samples["ttbar"]
        sm, linear = sample.weight(), sample.slope("ctGIm")
        for name in define:
            score = sample.nominal[f"value/{name}.interference"]
            result = information(score, sm, linear)
            found[name] = [result.value, result.error, float(score @ linear / (score**2 @ sm))]
    return found


@style()
def draw(results: Mapping[str, Any]) -> Figure:
    figure, axes = canvas(8)
    rows = {name: result["untouched"] for name, result in results.items() if name in SEARCHES}
    for offset, score in enumerate(("cp_net", "matrix_element", "angular")):
        heights = [row[score]["information"][0] / row["cp_net"]["information"][0] for row in rows.values()]
        axes.bar(np.arange(len(rows)) + (offset - 1) / 4, heights, 1 / 4, label=score.replace("_", " "))
    axes.set(xticks=range(len(rows)), xticklabels=list(rows), ylabel="Information / the network's", ylim=(0, 1.4))
    axes.legend(ncols=3)
    return figure


if __name__ == "__main__":
    results: dict[str, Any] = {}
    for name in sys.argv[1:] or [*SEARCHES, "ceiling"]:
        results[name] = ceiling() if name == "ceiling" else measured(name)
        print(name, results[name], flush=True)
    save("sensitivity", results, draw(results))
