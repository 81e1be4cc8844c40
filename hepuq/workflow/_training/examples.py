"""What a learnt observable is trained on: its targets, and one table of inputs, targets and weights."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hepuq.config import Config, Observable, check_sizes
from hepuq.core import InputError, Key, Table, TableWriter, read_json, suggest, warn, write_json
from hepuq.events import EventSample, Inputs, Request, SelectedEvents, Splits, Wanted, named_samples
from hepuq.models import IMPOSED
from hepuq.workflow._run import Run

Kind = Literal["score", "classifier", "regressor"]


@dataclass(frozen=True)
class Target:
    """What a network learns."""

    kind: Kind
    parity: Literal["odd", "even"]
    outputs: tuple[str, ...]
    samples: Mapping[str, int]
    """The training samples, each with its class (0 unless it is a classifier)."""
    expression: str | None = None
    quantiles: tuple[float, ...] = ()


@dataclass(frozen=True)
class TrainingSet:
    """The columns `x`, `target`, `weight` and `hash` of all events of the training samples."""

    table: Table
    target: Target
    content: str
    """A hash of the columns. Trainings are stored under it, so reading the same events again repeats none."""
    negative: Mapping[str, float]
    """The share of negative weights in each sample."""

    @property
    def description(self) -> str:
        return ", ".join(f"'{name}' ({share:.1%} negative weights)" for name, share in self.negative.items())


def request(config: Config) -> Request:
    """The inputs of every network, and the targets of regressors."""
    check_sizes(config)
    inputs, values = {}, []
    for name, observable in config.observables.items():
        if not observable.learnt:
            continue
        extras = {
            objects: tuple(parities.feature(text) for text, parities in declared.items())
            for objects, declared in observable.object_features.items()
        }
        features = tuple(parities.feature(text) for text, parities in observable.event_features.items())
        inputs[name] = Inputs(observable.inputs, extras, features, IMPOSED[observable.symmetry])
        if observable.regress is not None:
            key = ("observables", name)
            samples = named_samples(
                observable.training.samples or _simulated(config), config.processes, (*key, "training", "samples")
            )
            values.append(Wanted(observable.regress.target, (*key, "regress"), tuple(samples)))
    return Request(tuple(values), inputs)


def splits_of(observable: Observable) -> Splits:
    stop = observable.training.stop_fraction if observable.learnt else 0.0
    return Splits(observable.training.folds, stop, **observable.held_out)


def training_set(run: Run, events: SelectedEvents, name: str) -> TrainingSet:
    target = target_of(run.config, events, name)
    # A class keeps its subtractions for calibration, which needs its true yield.
    kept = _not_subtracted(list(target.samples), events, ("observables", name))
    target = replace(target, samples={sample: target.samples[sample] for sample in kept})
    for label, output in enumerate(target.outputs):
        if target.kind == "classifier" and label not in target.samples.values():
            message = f"The class '{output}' holds only samples that are subtracted. Add what they are taken from."
            raise InputError(message, ("observables", name, "classify"))
    weights = {sample: events.samples[sample].nominal["terms"][:, 0] for sample in kept}
    negative = {sample: float(np.sum(w < 0) / max(len(w), 1)) for sample, w in weights.items()}
    keys = [events.samples[sample].key for sample in target.samples]
    inputs = [name, target, keys]
    folder = run.cache.folder("examples", inputs, partial(_write, events, name, target))
    return TrainingSet(Table(folder), target, read_json(folder / "content.json"), negative)


def target_of(config: Config, events: SelectedEvents, name: str) -> Target:
    observable, key = config.observables[name], ("observables", name)
    processes = {sample.name: sample.process for sample in events.samples.values()}
    if observable.classify is not None:
        return _classes(observable.classify, processes, (*key, "classify"))
    samples = observable.training.samples
    samples = samples and named_samples(samples, processes, (*key, "training", "samples"))
    if observable.regress is None:
        return coefficient_target(observable.learn or [], samples, events, (*key, "learn"))
    text, levels = observable.regress.target, tuple(observable.regress.quantiles or ())
    outputs = tuple(f"{text} at {level:g}" for level in levels) or (text,)
    samples = _not_subtracted(samples or _simulated(config), events, (*key, "regress"))
    return Target("regressor", observable.regress.parity, outputs, dict.fromkeys(samples, 0), text, levels)


def targets(target: Target, sample: EventSample, rows: slice) -> NDArray[np.float64]:
    """What the network should give for these events of a training sample: (events, columns)."""
    terms = sample.nominal["terms"][rows]
    if target.kind == "classifier":
        return np.full((len(terms), 1), float(target.samples[sample.name]))
    if target.kind == "regressor":
        return sample.nominal[f"value/{target.expression}"][rows].astype(np.float64)[:, None]
    linear = np.zeros((len(terms), len(target.outputs)))
    for column, coefficient in enumerate(target.outputs):
        if (coefficient,) in sample.monomials:
            linear[:, column] = terms[:, sample.monomials.index((coefficient,))]
    if linear[terms[:, 0] == 0].any():
        warn(f"No network can learn from the events of '{sample.name}' with interference but no Standard Model weight.")
    return np.divide(linear, terms[:, :1], out=np.zeros_like(linear), where=terms[:, :1] != 0)


def _simulated(config: Config) -> list[str]:
    return [name for name, sample in config.samples.items() if not sample.is_collisions]


def _not_subtracted(samples: Sequence[str], events: SelectedEvents, key: Key) -> list[str]:
    """Without samples whose weights add up to less than zero: a loss on those has no minimum."""
    kept = [name for name in samples if events.samples[name].nominal["terms"][:, 0].sum() >= 0]
    if samples and not kept:
        raise InputError(
            f"The weights of {', '.join(map(repr, samples))} add up to less than zero, and a subtraction cannot be "
            "trained on. Name other samples under `training.samples`.",
            key,
        )
    return kept


def _classes(classes: Mapping[str, Sequence[str]], processes: Mapping[str, str], key: Key) -> Target:
    labels: dict[str, int] = {}
    for label, names in enumerate(classes.values()):
        for sample in named_samples(names, processes, key):
            if labels.setdefault(sample, label) != label:
                raise InputError(f"The sample '{sample}' is in two classes. Keep it in one.", key)
    return Target("classifier", "even", tuple(classes), labels)


def coefficient_target(names: Sequence[str], samples: Sequence[str] | None, events: SelectedEvents, key: Key) -> Target:
    kept = _not_subtracted(samples or [sample.name for sample in events.simulation], events, key)
    candidates = [events.samples[sample] for sample in kept]
    for name in names:
        if name not in events.parities:
            hint = suggest(name, events.parities) or " Declare it under a sample's `eft`."
            raise InputError(f"No sample has the coefficient '{name}'.{hint}", key)
        if not any(_interferes(sample, name) for sample in candidates):
            raise InputError(f"'{name}' has no linear term in the training samples, so there is nothing to learn.", key)
    parities = {name: events.parities[name] for name in names}
    if len(set(parities.values())) > 1:
        even = next(name for name in names if parities[name] == "even")
        message = f"'{even}' is CP-even, and an odd network cannot learn it. Give it an observable of its own."
        raise InputError(message, key)
    samples = kept if samples else [s.name for s in candidates if any((name,) in s.monomials for name in names)]
    return Target("score", parities[names[0]], tuple(names), dict.fromkeys(samples, 0))


def _interferes(sample: EventSample, name: str) -> bool:
    return (name,) in sample.monomials and bool(sample.nominal["terms"][:, sample.monomials.index((name,))].any())


def _write(events: SelectedEvents, name: str, target: Target, folder: Path) -> None:
    content = hashlib.sha256()
    with TableWriter(folder) as writer:
        for chunk in _chunks(events, name, target):
            writer.append(chunk)
            for values in chunk.values():
                content.update(np.ascontiguousarray(values).tobytes())
    write_json(folder / "content.json", content.hexdigest())


def _chunks(events: SelectedEvents, name: str, target: Target) -> Iterator[dict[str, NDArray[Any]]]:
    for sample in (events.samples[sample] for sample in target.samples):
        table = sample.nominal
        for rows in table.chunks():
            yield {
                "x": table[f"inputs/{name}"][rows],
                "target": targets(target, sample, rows),
                "weight": table["terms"][rows, 0],
                "hash": table["hash"][rows],
            }
