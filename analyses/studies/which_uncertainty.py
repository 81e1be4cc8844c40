"""Four questions about the default network for ctGIm on ttbar events, and how well each tool answers each.

Run `python -m analyses.studies.which_uncertainty [METHOD ...] [--sets 6]`. The events are split into separate training
sets, with a network for each. The default method runs on all of them, and the other methods on the first.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import norm

from analyses.studies._study import GREY, canvas, save, shipped_config
from hepuq import bayes, uncertainty
from hepuq.config import load_config
from hepuq.events import select
from hepuq.models import Architecture, Examples, Network, Training, fit
from hepuq.plots import style
from hepuq.reconstruction import choose_reconstruction
from hepuq.uncertainty import (
    Calibration,
    ConformalIntervals,
    Dataset,
    Novelty,
    Ranges,
    WeightPosterior,
    auroc,
    even_features,
    reliability,
)

SETS, STOP_SHARE, CL = 6, 0.1, 0.9
TEST_EVENTS, STEP_EVENTS, COMPARED_EVENTS = 12_000, 8000, 2000
DEFAULT = "linearised_laplace"
METHODS = (DEFAULT, "last_layer_laplace", "kronecker_laplace", "mc_dropout", "swa", "swag", "ensemble")

Floats = NDArray[np.float64]


class Collisions:
    """The selected events of configs/ttbar.yaml, which all have the same weight."""

    def __init__(self) -> None:
        shipped = shipped_config("ttbar")
        kept = {key: shipped[key] for key in ("version", "luminosity", "objects", "selection", "observables")}
        config = load_config(kept | {"samples": {name: shipped["samples"][name] for name in ("ttbar", "Drell-Yan")}})
        with TemporaryDirectory() as folder:
            events = select(config, folder, ["lep[0].pt"], {"net": config.observables["cp_net"].network_inputs})
            top, self.layout = events.samples["ttbar"], events.layouts["net"]
            self.inputs, self.lepton_pt = (np.array(top.nominal[name]) for name in ("inputs/net", "value/lep[0].pt"))
            self.drell_yan = np.array(events.samples["Drell-Yan"].nominal["inputs/net"][:COMPARED_EVENTS])
            self.y = top.slope("ctGIm") / top.weight()
        self.test, self.step, self.rest = np.split(np.arange(len(self.y)), np.cumsum([TEST_EVENTS, STEP_EVENTS]))
        self.reconstruction = choose_reconstruction(self.layout, self.inputs[self.rest])
        self.x = self.untrained(0).extended(self.inputs)

    def untrained(self, seed: int, dropout: float = 0.0) -> Network:
        return Network(self.layout, Architecture(dropout=dropout), seed=seed, reconstruction=self.reconstruction)


@dataclass
class TrainingSet:
    events: Collisions
    rows: NDArray[np.intp]
    seed: int

    def __post_init__(self) -> None:
        parts = np.split(self.rows, [int(STOP_SHARE * len(self.rows))])
        self.holdout, self.training = (Dataset(self.events.x[rows], self.events.y[rows]) for rows in parts)
        self.settings = replace(Training.for_scores(len(self.training)), device="cpu")
        self.network, self.seconds = timed(self.trained)

    @cached_property
    def with_dropout(self) -> Network:
        return self.trained(0.1)

    def trained(self, dropout: float = 0.0) -> Network:
        network = self.events.untrained(self.seed, dropout)
        seen, stopping = (Examples(data.x, data.y) for data in (self.training, self.holdout))
        fit(network, seen, validation=stopping, training=self.settings, seed=self.seed)
        return network

    def posterior(self, method: str) -> tuple[WeightPosterior, float]:
        """With its cost beyond the network, in trainings."""
        options: dict[str, Any] = {"holdout": self.holdout, "seed": self.seed}
        start: Any = self.with_dropout if method == "mc_dropout" else self.network
        if method == "ensemble":
            method, start, options["settings"] = "deep_ensemble", self.network.untrained, self.settings
        function = getattr(uncertainty, method, None) or getattr(bayes, method)
        posterior, seconds = timed(lambda: function(start, self.training, **options))
        return posterior, seconds / self.seconds


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def against_retraining(sets: list[TrainingSet], methods: list[str]) -> tuple[dict[str, Any], WeightPosterior]:
    """Root mean square epistemic deviation over that among the networks, in each fifth of |f|."""
    x = sets[0].events.x[:COMPARED_EVENTS]
    outputs = np.array([one.network.score(x)[:, 0] for one in sets])
    fifths = np.array_split(np.argsort(np.abs(outputs.mean(axis=0))), 5)

    def in_fifths(variances: Floats) -> Floats:
        return np.sqrt([variances[rows].mean() for rows in fifths])

    scatter = in_fifths(outputs.var(axis=0, ddof=1))
    print("scatter", scatter.round(4), "training", len(sets[0].training), f"events, {sets[-1].seconds:.1f} s")
    found, posteriors = {}, {}
    for method in methods:
        posteriors[method], costs = zip(
            *(one.posterior(method) for one in sets[: None if method == DEFAULT else 1]), strict=True
        )
        ratios = np.array([in_fifths(each.predict(x).epistemic ** 2) / scatter for each in posteriors[method]])
        found[method] = {
            "ratios": ratios.mean(axis=0),
            "extremes": [ratios.min(), ratios.max()],
            "trainings": np.median(costs),
            "scale": posteriors[method][0].diagnostics.get("scale", np.nan),
        }
        print(f"{method:20}", *(f"{key} {np.round(value, 2)}" for key, value in found[method].items()), flush=True)
    return found, posteriors[DEFAULT][0]


def holding_the_target(one: TrainingSet, posterior: WeightPosterior) -> dict[str, Any]:
    """How often 90% intervals hold an event's own w_lin / w_sm: in all, and at worst in a tenth of the lepton's pT."""
    events = one.events
    step, test, y = events.step, events.test, events.y[events.test]
    fitted, score = (one.network.score(events.x[rows])[:, 0] for rows in (step, test))
    predictive, z = posterior.predict(events.x[test]), norm.ppf((1 + CL) / 2)
    tenths = Ranges.fit("pT", events.lepton_pt[step])
    slices = tenths(events.lepton_pt[test])
    sliced = ConformalIntervals.fit(fitted, events.y[step], cl=CL, slices=tenths(events.lepton_pt[step]))
    inside = {
        "epistemic band": np.abs(y - predictive.mean) <= z * predictive.epistemic,
        "both parts": np.abs(y - predictive.mean) <= z * np.hypot(predictive.epistemic, predictive.aleatoric),
        "conformal": ConformalIntervals.fit(fitted, events.y[step], cl=CL)(score).covers(y),
        "conformal in slices": sliced(score, slices=slices).covers(y),
    }
    each = {name: [flags[rows].mean() for rows in slices.values()] for name, flags in inside.items()}
    return {name: [inside[name].mean(), min(each[name]), max(each[name])] for name in inside}


def right_on_average(one: TrainingSet) -> dict[str, Any]:
    """The expected calibration error times 1000, for the network and for twice its output."""
    events, found = one.events, {}
    fitted, score = (one.network.score(events.x[rows])[:, 0] for rows in (events.step, events.test))
    for name, factor in (("as trained", 1), ("doubled", 2)):
        calibration = Calibration.fit(factor * fitted, events.y[events.step], kind="odd", method="temperature")
        before, after = (
            reliability(values, events.y[events.test], kind="odd")
            for values in (factor * score, calibration(factor * score))
        )
        found[name] = [1000 * before.ece, 1000 * after.ece, 1000 * after.ece_chance]
    return found


def telling_strangers(one: TrainingSet, posterior: WeightPosterior) -> dict[str, Any]:
    """The area under the ROC curve against ttbar, for the gate's score and for the epistemic deviation."""
    events = one.events
    familiar = events.inputs[:COMPARED_EVENTS]
    jets = np.array([name.startswith("jet") for name in events.layout.columns])
    strangers = {"swapped jets": np.where(jets, np.roll(familiar, 1, axis=0), familiar), "Drell-Yan": events.drell_yan}
    novelty = Novelty.fit(even_features(events.layout, events.inputs[one.rows]).values)
    scores: dict[str, Callable[[Floats], Floats]] = {
        "gate": lambda x: novelty(even_features(events.layout, x).values),
        "epistemic": lambda x: posterior.predict(x).epistemic,
    }
    usual = {name: score(familiar) for name, score in scores.items()}
    return {kind: [auroc(usual[name], scores[name](x)) for name in scores] for kind, x in strangers.items()}


@style()
def figure(found: dict[str, Any]) -> Figure:
    result, axes = canvas(8, 4.8)
    axes.axhspan(1 / 1.5, 1.5, color=GREY, alpha=0.2, linewidth=0)
    for method, row in found.items():
        axes.plot(range(1, 6), row["ratios"], "o-", label=method)
    axes.set(xlabel="Fifth of |f|", ylabel="Epistemic / scatter of networks", xticks=range(1, 6), ylim=(0, None))
    result.legend(loc="outside right upper")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS, help="also hmc and variational")
    parser.add_argument("--sets", type=int, default=SETS)
    given = parser.parse_args()
    torch.set_num_threads(1)
    events = Collisions()
    TrainingSet(events, events.rest[:1000], 0)  # the first training of a process pays for imports and compiling
    sets = [TrainingSet(events, rows, seed) for seed, rows in enumerate(np.array_split(events.rest, given.sets))]
    retraining, posterior = against_retraining(sets, list(dict.fromkeys([DEFAULT, *given.methods])))
    others = {
        "target": holding_the_target(sets[0], posterior),
        "calibration": right_on_average(sets[0]),
        "strangers": telling_strangers(sets[0], posterior),
    }
    for question, rows in others.items():
        print(question, *(f"{name} {np.round(values, 3)}" for name, values in rows.items()), sep="\n  ")
    save("which_uncertainty", {"format_version": 1, "retraining": retraining, **others}, figure(retraining))


if __name__ == "__main__":
    main()
