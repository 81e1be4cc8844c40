"""What a learnt observable is trained on: its targets, and one table of inputs, targets and weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hepuq.config import Config, Observable, check_sizes
from hepuq.core import Executor, InputError, Key, Table, TableWriter, checksum, digest, from_json, read_json, write_json
from hepuq.events import EventSample, Request, SelectedEvents, Splits, Wanted
from hepuq.models import (
    Architecture,
    Target,
    TrainingSet,
    class_target,
    coefficient_target,
    extended,
    not_subtracted,
    one_charge_prevails,
)
from hepuq.reconstruction import Reconstruction, choose_reconstruction
from hepuq.symmetry import Layout
from hepuq.workflow._run import Run

_LOOKED_AT = 20_000


def request(config: Config) -> Request:
    """The inputs of every network, and the targets of regressors."""
    check_sizes(config)
    values = [
        Wanted(o.regress.target, ("observables", name, "regress"), tuple(_samples(config, name, config.processes)))
        for name, o in config.observables.items()
        if o.regress
    ]
    return Request(tuple(values), {name: o.network_inputs for name, o in config.observables.items() if o.learnt})


def splits_of(observable: Observable) -> Splits:
    stop = observable.training.stop_fraction if observable.learnt else 0.0
    return Splits(observable.training.folds, stop, **observable.held_out)


def target_of(config: Config, events: SelectedEvents, name: str) -> Target:
    observable, key = config.observables[name], ("observables", name)
    processes = {sample.name: sample.process for sample in events.samples.values()}
    if observable.classify is not None:
        return class_target(observable.classify, processes, (*key, "classify"))
    if observable.regress is None:
        samples = observable.training.samples and _samples(config, name, processes)
        mirrored = observable.architecture.mirrored
        target = coefficient_target(observable.learn or [], samples, events, (*key, "learn"), mirrored=mirrored)
        return with_truth(target, observable, key)
    text, levels = observable.regress.target, tuple(observable.regress.quantiles or ())
    outputs = tuple(f"{text} at {level:g}" for level in levels) or (text,)
    samples = not_subtracted(_samples(config, name, processes), events, (*key, "regress"))
    return Target("regressor", observable.regress.parity, outputs, dict.fromkeys(samples, 0), text, levels)


def with_truth(target: Target, observable: Observable, key: Key) -> Target:
    """Refuse what is judged against each event's true value, where events have none."""
    for option in ("conformal", "model_uncertainty"):
        if target.units and getattr(observable, option):
            raise InputError(
                f"This needs the true value of each event's score, and for '{target.outputs[0]}' there is none: the "
                "score is learnt by comparing whole samples. Remove this key, or use a sample with reweighting "
                "factors. The coverage of the interval does not depend on it.",
                (*key, option),
            )
    return target


def training_set(
    run: Run, events: SelectedEvents, name: str, observable: Observable
) -> tuple[TrainingSet, Architecture, str]:
    """With the architecture for these events, and a hash of its columns. Trainings are stored under that, so reading
    the same events again repeats none."""
    column = f"inputs/{name}"
    target = target_of(run.config, events, name).trainable(events, ("observables", name))
    samples, layout = [events.samples[sample] for sample in target.samples], events.layouts[name]
    architecture = observable.architecture
    odd = (observable.symmetry, target.kind, target.parity) == ("auto", "score", "odd")
    if odd and one_charge_prevails(layout, *_some(samples, column)):
        architecture = replace(architecture, symmetry="mirror")
    inputs = [name, target, [sample.key for sample in samples], architecture.symmetry, architecture.features]
    folder = run.cache.folder("examples", inputs, partial(_write, target, events, name, architecture, run.executor))
    negative = {sample.name: np.sum(sample.weight() < 0) / max(len(sample.nominal), 1) for sample in samples}
    description = ", ".join(f"'{sample}' ({share:.1%} negative weights)" for sample, share in negative.items())
    reconstruction = from_json(Reconstruction, read_json(folder / "reconstruction.json"))
    data = TrainingSet(Table(folder), target, description, reconstruction)
    return data, architecture, read_json(folder / "content.json")


def _some(samples: Sequence[EventSample], column: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Inputs and nominal weights of events from all over the samples."""
    every = max(sum(len(sample.nominal) for sample in samples) // _LOOKED_AT, 1)
    parts = [(sample.nominal[column][::every], sample.weight()[::every]) for sample in samples]
    x, weight = map(np.concatenate, zip(*parts, strict=True))
    return x, weight


def _samples(config: Config, name: str, processes: Mapping[str, str]) -> list[str]:
    """Those that the observable names, or else all simulation."""
    simulated = [name for name, sample in config.samples.items() if not sample.is_collisions]
    return config.training_samples(name, processes) or simulated


def _write(
    target: Target, events: SelectedEvents, name: str, design: Architecture, executor: Executor, folder: Path
) -> None:
    """The reconstruction is computed here, once for all folds and epochs."""
    samples, layout, column = [events.samples[each] for each in target.samples], events.layouts[name], f"inputs/{name}"
    reconstruction, chunks = Reconstruction(), target.chunks(events, column)
    if design.features == "reconstructed" and len(some := _some(samples, column)[0]):
        reconstruction = design.usable(choose_reconstruction(layout, some))
    if reconstruction.features:
        parts = [(sample.nominal, rows) for sample in samples for rows in sample.nominal.chunks()]
        found = executor.map(partial(_extended, layout, reconstruction, column), parts, label="Reconstructing")
        chunks = ({**chunk, "x": x} for chunk, x in zip(chunks, found, strict=True))
    with TableWriter(folder) as writer:
        for chunk in chunks:
            writer.append(chunk)
    write_json(folder / "reconstruction.json", reconstruction)
    write_json(folder / "content.json", digest([checksum(file) for file in sorted(folder.iterdir())]))


def _extended(layout: Layout, reconstruction: Reconstruction, column: str, part: tuple[Table, slice]) -> NDArray:
    table, rows = part
    return extended(layout, reconstruction, table[column][rows])
