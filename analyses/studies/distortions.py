"""Which detector distortions fake an asymmetry, for a network with no symmetry, with CP, and with CP and the mirror.

Run `python -m analyses.studies.distortions`. The networks learn ctGIm on half of the ttbar sample. Each other event is
joined with its CP, mirror and combined images, so that the undistorted sample is exactly symmetric and only the network
and the distortion can give it an asymmetry. Errors count the four images as one event.
"""

from collections.abc import Callable
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from analyses.studies._study import ROOT, canvas, save
from hepuq import models
from hepuq.config import load_config
from hepuq.events import Inputs, select
from hepuq.plots import style
from hepuq.symmetry import Layout

Floats = NDArray[np.float64]
ARCHITECTURES = [models.Architecture(symmetry) for symmetry in ("none", "cp", "full")]


class Detector:
    """Events and weights, with their objects as (events, objects, fields)."""

    def __init__(self, x: Floats, layout: Layout) -> None:
        self.x, self.weight = x.copy(), np.ones(len(x))
        self.leptons, self.jets = (self.x[:, layout.span(name)].reshape(len(x), 2, -1) for name in ("lep", "jet"))
        _, px, py, pz, _, self.charge = np.moveaxis(self.leptons, 2, 0)
        self.eta, self.phi = np.arcsinh(pz / np.hypot(px, py)), np.arctan2(py, px)

    def undistorted(self) -> None:
        pass

    def jet_scale(self) -> None:
        self.jets[..., 1:5] *= 1.05

    def charge_imbalance(self) -> None:
        self.weight *= 1 + 0.2 * self.charge[:, 0]

    def charge_efficiency(self) -> None:
        self.weight *= np.prod(1 - 0.2 * ((self.charge > 0) & (np.abs(self.eta) > 1.2)), axis=1)

    def one_hole(self) -> None:
        self._hole(0.0, self.eta > 0)

    def two_holes(self) -> None:
        self._hole(0.0, self.eta > 0)
        self._hole(np.pi / 2, self.eta < 0)

    def twist(self) -> None:
        turned = (self.leptons[..., 1] + 1j * self.leptons[..., 2]) * np.exp(0.1j * self.eta)
        self.leptons[..., 1], self.leptons[..., 2] = turned.real, turned.imag

    def _hole(self, start: float, side: NDArray[np.bool_]) -> None:
        self.weight *= ~np.any(side & (self.phi > start) & (self.phi < start + 1), axis=1)


DISTORTIONS: dict[str, Callable[[Detector], None]] = {
    "undistorted": Detector.undistorted,
    "jet energy +5%": Detector.jet_scale,
    "leading charge 60:40": Detector.charge_imbalance,
    "20% of forward ℓ⁺ lost": Detector.charge_efficiency,
    "1 rad hole in φ, η > 0": Detector.one_hole,
    "and a second at η < 0": Detector.two_holes,
    "twist Δφ = 0.1 η": Detector.twist,
}


def asymmetry(signs: Floats, weight: Floats) -> dict[str, float]:
    signed, total = (values.reshape(4, -1).sum(axis=0) for values in (signs * weight, weight))
    value = signed.sum() / total.sum()
    return {"asymmetry": value, "error": float(np.linalg.norm(signed - value * total) / total.sum())}


def study() -> dict[str, dict[str, dict[str, float]]]:
    config = load_config(ROOT / "configs" / "ttbar.yaml")
    config = config.model_copy(update={"samples": {"ttbar": config.samples["ttbar"]}, "systematics": {}})
    with TemporaryDirectory() as folder:
        events = select(config, folder, inputs={"net": Inputs({"lep": 2, "jet": 2, "met": 1})})
        sample, layout = events.samples["ttbar"], events.layouts["net"]
        x = np.array(sample.nominal["inputs/net"])
        examples = models.Examples(x, sample.slope("ctGIm") / sample.weight())
    unseen = np.vstack([x[1::2], layout.image(x[1::2], "cp")])
    unseen = np.vstack([unseen, layout.image(unseen, "mirror")])
    results: dict[str, dict[str, dict[str, float]]] = {name: {} for name in DISTORTIONS}
    for architecture in ARCHITECTURES:
        network = models.Network(layout, architecture, seed=1)
        models.fit(network, replace(examples, rows=np.arange(0, len(x), 2)), training=models.Training(epochs=6), seed=1)
        plain = network.score(unseen)[:, 0]
        for name, distort in DISTORTIONS.items():
            distort(seen := Detector(unseen, layout))
            scores = plain if np.array_equal(seen.x, unseen) else network.score(seen.x)[:, 0]
            results[name][architecture.symmetry] = asymmetry(np.sign(scores) * (np.abs(scores) > 1e-12), seen.weight)
    return results


@style()
def plot(results: dict[str, dict[str, dict[str, float]]]) -> Figure:
    figure, axes = canvas(7.5, 4.8)
    for offset, architecture in zip((-0.2, 0, 0.2), ARCHITECTURES, strict=True):
        values, errors = 100 * np.array([[*row[architecture.symmetry].values()] for row in results.values()]).T
        axes.errorbar(values, np.arange(len(results)) + offset, xerr=errors, fmt="o", label=architecture.symmetry)
    axes.axvline(0, color="black", linewidth=1)
    axes.set_yticks(range(len(results)), list(results))
    axes.set(xlabel="Asymmetry of Standard Model events [%]", ylim=(len(results) - 0.5, -1.3))
    axes.tick_params(axis="y", which="minor", left=False, right=False)
    axes.legend(ncols=3, loc="upper left")
    return figure


if __name__ == "__main__":
    found = study()
    for distortion, row in found.items():
        print(f"{distortion:<26}", *(f"{k} {v['asymmetry']:+.3%} ± {v['error']:.3%}" for k, v in row.items()), sep="  ")
    save("distortions", found, plot(found))
