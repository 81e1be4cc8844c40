"""How an observable's safeguards do on labelled events, each judged by a fold that never saw it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hepuq.core import InputError, Key, effective_size
from hepuq.events import Columns, Splits
from hepuq.symmetry import information
from hepuq.uncertainty._arrays import Flags, Floats
from hepuq.uncertainty._calibration.error_rates import ErrorRates, error_rates
from hepuq.uncertainty._calibration.maps import Kind
from hepuq.uncertainty._calibration.reliability import Reliability, reliability
from hepuq.uncertainty._conformal.coverage import require_level
from hepuq.uncertainty._conformal.thresholds import weakest
from hepuq.uncertainty._pipeline.coverage_check import CoverageCheck, Tested
from hepuq.uncertainty._pipeline.fitting import Pipeline
from hepuq.uncertainty._pipeline.probes import CURVE, Probe
from hepuq.uncertainty._pipeline.safeguards import Fallback, Safeguards
from hepuq.uncertainty._weights import average, quantile_edges


@dataclass(frozen=True)
class CalibrationCheck:
    method: str
    temperatures: list[float] | None
    """By fold, for a linear map."""
    before: Reliability
    after: Reliability
    ece_of_fit: float
    """The ECE that the noise of the map's own few events can leave."""


@dataclass(frozen=True)
class GateCheck:
    method: str
    efficiency: float
    fallback: Fallback
    thresholds: list[float]
    """By fold."""
    guarantee: str
    passed: float
    """The measured efficiency."""
    error: float
    quadratic_terms: dict[str, float]
    """The gated share of each coefficient's quadratic weight."""
    curve: Floats
    """The gated shares of normal events at which the probes' curves are given."""
    probes: list[Probe]


@dataclass(frozen=True)
class StepInformation:
    """Fisher information per selected event."""

    value: float
    error: float


@dataclass(frozen=True)
class DecisionCheck:
    """The error rates of taking events that pass `decision` for `positive`."""

    decision: str
    positive: str
    groups: list[ErrorRates]


_MOST_CATEGORIES = 100


@dataclass(frozen=True)
class Validation:
    """Measures what each step promises. A gate or a conformal step that falls short of its level is refused."""

    safeguards: Safeguards
    pipeline: Pipeline
    splits: Splits
    columns: Columns
    """Those of the events, those that `Safeguards.apply` gave, and the `raw` score."""
    truth: Floats
    weights: Floats
    groups: str | None = None
    """An expression with a few values, in the column `value/<expression>`."""

    def calibration(self) -> CalibrationCheck:
        inputs = self.safeguards.inputs
        kind: Kind = "probability" if inputs.classes else inputs.kind
        truth = self.truth == 0 if inputs.classes else self.truth
        before, after = (
            reliability(self.columns[name], truth, self.weights, kind=kind, symmetric=False)
            for name in ("raw", "score")
        )
        maps = [fold.calibration for fold in self.safeguards.pipelines.fitted if fold.calibration]
        temperatures = [one.temperature or math.inf for one in maps] if maps[0].linear else None
        # The map was fitted on a fraction of the events, and its own noise adds to that of the test.
        noise = after.ece_chance / math.sqrt(self.splits.calibrate)
        return CalibrationCheck(maps[0].method, temperatures, before, after, noise)

    def gate(self, quadratic_terms: dict[str, float], probes: list[Probe]) -> GateCheck:
        assert self.pipeline.gate and self.safeguards.fallback
        efficiency, passed = self.pipeline.efficiency, average(self._passed, self.weights)
        gates = [fold.gate for fold in self.safeguards.pipelines.fitted if fold.gate]
        inflation = 1 + 1 / self.splits.gate
        error = math.sqrt(efficiency * (1 - efficiency) / effective_size(self.weights) * inflation)
        # A few events of large weight can be what the gate stops, and then the measured error is the larger.
        require_level(passed.value, efficiency, max(error, passed.error * math.sqrt(inflation)), "passes", ("gate",))
        return GateCheck(
            method=self.pipeline.gate,
            efficiency=efficiency,
            fallback=self.safeguards.fallback,
            thresholds=[gate.threshold for gate in gates],
            guarantee=str(weakest(gate.guarantee for gate in gates)),
            passed=passed.value,
            error=error,
            quadratic_terms=quadratic_terms,
            curve=CURVE,
            probes=probes,
        )

    def coverage(self, shift_to: str | None, samples: NDArray[np.str_] | None) -> CoverageCheck:
        """`samples` names each event's sample, if the coverage of each is wanted."""
        inputs, method, score = self.safeguards.inputs, self.safeguards.conformal_method, self.columns["score"]
        w = self.weights * self._passed * self.columns.get("density_ratio", 1.0)
        # Where few events set the thresholds of all folds, their fluctuation adds to that of the test.
        share = self.splits.conformal
        inflation = 1 + 1 / share if method == "split" else 1 / (1 - share)
        own = {f"|{inputs.name}|": np.abs(score)} if inputs.kind == "odd" else {inputs.name: score}
        groupings = [*self._declared_groups(), *([] if samples is None else [np.char.add("sample ", samples)])]
        tested = Tested(self.safeguards, self.columns, self.truth, w, inflation)
        return tested.check(self.pipeline, shift_to, self._kinematics | own, groupings)

    def information(self, slopes: Floats, parity: Literal["odd", "even"]) -> dict[str, StepInformation]:
        """After each step in turn, for these slopes of the weights."""

        def of(column: str, kept: Flags | slice = slice(None)) -> StepInformation:
            w = self.weights[kept]
            found = information(self.columns[column][kept], w, slopes[kept], parity=parity)
            share = w.sum() / self.weights.sum()
            return StepInformation(found.value * share, found.error * share)

        steps = {"raw": of("raw")}
        if self.pipeline.calibration:
            steps["calibrated"] = of("score")
        if self.pipeline.gate:
            steps["without gated events"] = of("score", self._passed)
        return steps

    def decision(self, cut: float) -> DecisionCheck | None:
        """Of a classifier's probability above `cut`, or else of the sign of the score."""
        inputs, score, w = self.safeguards.inputs, self.columns["score"], self.weights
        if inputs.classes:
            decision, positive = f"{inputs.name} > {cut:.4g}", inputs.classes[0]
            labels, accepted, used = self.truth == 0, score > cut, np.ones(len(w), dtype=bool)
        else:
            decision, positive = f"{inputs.name} > 0", "a positive target"
            labels, accepted, used = self.truth > 0, score > 0, (self.truth != 0) & (score != 0)
        if w[used].sum() <= 0:
            return None
        judged, seed = (labels[used], accepted[used], w[used]), self.pipeline.seed
        rows = error_rates(*judged, seed=seed)
        for groups in (*self._declared_groups(), *self._thirds()):
            rows += error_rates(*judged, groups=groups[used], seed=seed)[1:]
        return DecisionCheck(decision, positive, rows)

    @property
    def _passed(self) -> Flags:
        return ~self.columns["gated"] if self.pipeline.gate else np.ones(len(self.weights), dtype=bool)

    @cached_property
    def _kinematics(self) -> dict[str, Floats]:
        return self.safeguards.inputs.kinematics(self.columns)

    def _thirds(self) -> Iterator[NDArray[np.str_]]:
        """Each event's third of the leading pT."""
        for name, values in list(self._kinematics.items())[:1]:
            edges = quantile_edges(values, self.weights, 3)
            bounds = pairwise(f"{edge:.0f}" for edge in (0, *edges, np.inf))
            yield np.array([f"{name} {low:>4} to {high}" for low, high in bounds])[np.searchsorted(edges, values)]

    def _declared_groups(self) -> Iterator[NDArray[np.str_]]:
        """Each event's label under `groups` and under the Mondrian categories."""
        for text in dict.fromkeys(filter(None, (self.groups, self.safeguards.inputs.categories))):
            distinct, group = np.unique(self.columns[f"value/{text}"].astype(np.float64), return_inverse=True)
            require_few_values(distinct, ("groups",))
            yield np.array([f"{text} = {value:g}" for value in distinct])[group]


def require_few_values(values: NDArray[Any], key: Key) -> None:
    distinct = np.unique(values)
    if len(distinct) > _MOST_CATEGORIES or not np.array_equal(distinct, np.round(distinct)):
        raise InputError(
            f"This takes {len(distinct)} values, from {distinct[0]:g} to {distinct[-1]:g}. It must give every event "
            f"one of at most {_MOST_CATEGORIES} whole numbers, as (lep[0].pt > 50) + (lep[0].pt > 100) does.",
            key,
        )
