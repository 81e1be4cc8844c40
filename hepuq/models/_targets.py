"""What a network learns from the weights and columns of simulated samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hepuq.core import InputError, Key, suggest, warn
from hepuq.events import Columns, EventSample, SelectedEvents, named_samples
from hepuq.models._architecture import Parity

TargetKind = Literal["score", "classifier", "regressor"]


@dataclass(frozen=True)
class Target:
    """What a network learns. A `score` is the optimal observable w_lin / w_sm of each coefficient."""

    kind: TargetKind
    parity: Parity
    outputs: tuple[str, ...]
    samples: Mapping[str, int]
    """The training samples, each with its class (0 unless it is a classifier)."""
    expression: str | None = None
    quantiles: tuple[float, ...] = ()

    @property
    def primary(self) -> int:
        return primary_of(self.quantiles)

    def trainable(self, events: SelectedEvents, key: Key) -> "Target":
        """Without the subtractions. A class keeps them for calibration, which needs its true yield."""
        samples = {name: self.samples[name] for name in not_subtracted(list(self.samples), events, key)}
        for label, output in enumerate(self.outputs):
            if self.kind == "classifier" and label not in samples.values():
                message = f"The class '{output}' holds only samples that are subtracted. Add what they are taken from."
                raise InputError(message, (*key, "classify"))
        return replace(self, samples=samples)

    def chunks(self, events: SelectedEvents, inputs: str) -> Iterator[Columns]:
        """The events of the training samples as `x` (the column `inputs`), `target`, `weight` and `hash`."""
        for sample in (events.samples[name] for name in self.samples):
            table, weight = sample.nominal, sample.weight()
            for rows in table.chunks():
                x, target = table[inputs][rows], targets(self, sample, rows)
                yield {"x": x, "target": target, "weight": weight[rows], "hash": table["hash"][rows]}


def primary_of(quantiles: tuple[float, ...]) -> int:
    """The output that is histogrammed: the quantile nearest to the median, or else the first."""
    return int(np.argmin(np.abs(np.array(quantiles or [0.5]) - 0.5)))


def targets(target: Target, sample: EventSample, rows: slice) -> NDArray[np.float64]:
    """What the network should give for these events of a training sample: (events, columns)."""
    terms = sample.nominal["terms"][rows]
    if target.kind == "classifier":
        return np.full((len(terms), 1), float(target.samples[sample.name]))
    if target.kind == "regressor":
        return sample.nominal[f"value/{target.expression}"][rows].astype(np.float64)[:, None]
    weight = sample.parametrisation.weight(terms)[:, None]
    linear = np.column_stack([sample.parametrisation.slope(terms, name) for name in target.outputs])
    if linear[weight[:, 0] == 0].any():
        warn(f"No network can learn from the events of '{sample.name}' with interference but no Standard Model weight.")
    return np.divide(linear, weight, out=np.zeros_like(linear), where=weight != 0)


def not_subtracted(samples: Sequence[str], events: SelectedEvents, key: Key) -> list[str]:
    """Without samples whose weights add up to less than zero: a loss on those has no minimum."""
    kept = [name for name in samples if events.samples[name].weight().sum() >= 0]
    if samples and not kept:
        raise InputError(
            f"The weights of {', '.join(map(repr, samples))} add up to less than zero, and a subtraction cannot be "
            "trained on. Name other samples under `training.samples`.",
            key,
        )
    return kept


def class_target(classes: Mapping[str, Sequence[str]], processes: Mapping[str, str], key: Key) -> Target:
    """Each class lists samples or processes. `processes` has the process of each sample."""
    labels: dict[str, int] = {}
    for label, names in enumerate(classes.values()):
        for sample in named_samples(names, processes, key):
            if labels.setdefault(sample, label) != label:
                raise InputError(f"The sample '{sample}' is in two classes. Keep it in one.", key)
    return Target("classifier", "even", tuple(classes), labels)


def coefficient_target(names: Sequence[str], samples: Sequence[str] | None, events: SelectedEvents, key: Key) -> Target:
    """The optimal observables of coefficients, by default on the samples that have a linear term in any of them."""
    kept = not_subtracted(samples or [sample.name for sample in events.simulation], events, key)
    for name in names:
        if name not in events.parities:
            hint = suggest(name, events.parities) or " Declare it under a sample's `eft`."
            raise InputError(f"No sample has the coefficient '{name}'.{hint}", key)
        if not any(events.samples[sample].slope(name).any() for sample in kept):
            raise InputError(f"'{name}' has no linear term in the training samples, so there is nothing to learn.", key)
    parities = {name: events.parities[name] for name in names}
    if len(set(parities.values())) > 1:
        even = next(name for name in names if parities[name] == "even")
        message = f"'{even}' is CP-even, and an odd network cannot learn it. Give it an observable of its own."
        raise InputError(message, key)
    kept = [sample for sample in kept if samples or set(names) & set(events.samples[sample].parametrisation.labels)]
    return Target("score", parities[names[0]], tuple(names), dict.fromkeys(kept, 0))
