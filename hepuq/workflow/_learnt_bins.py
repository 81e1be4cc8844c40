"""Learning one set of bins for several parameters: its networks, by the training stage, and then its cells."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from hepuq.core import InputError, collected_warnings, from_json, read_json, suggest, write_json
from hepuq.events import SelectedEvents, blamed
from hepuq.models import LearntBins, Ratios, Trained, choose_bins, with_directions
from hepuq.results import LearntBinsRecord
from hepuq.templates import MOST_BINS
from hepuq.workflow._run import Run
from hepuq.workflow._training import stage as training

_SUMMARY = "summary.json"


def learn_bins(run: Run, events: SelectedEvents) -> dict[str, LearntBins]:
    return {name: _learnt(run, events, name) for name, each in run.config.observables.items() if each.learn_bins}


def results(bins: Mapping[str, LearntBins]) -> dict[str, LearntBinsRecord]:
    return {name: from_json(LearntBinsRecord, read_json(each.folder / _SUMMARY)) for name, each in bins.items()}


def _learnt(run: Run, events: SelectedEvents, name: str) -> LearntBins:
    config, key = run.config, ("observables", name, "learn_bins")
    observable = config.observables[name]
    samples = config.training_samples(name, config.processes) or [sample.name for sample in events.simulation]
    parameters = observable.learn_bins or []
    for unknown in (each for each in parameters if each not in events.parities):
        hint = suggest(unknown, events.parities) or " Declare it under `parameters`, or under a sample's `eft`."
        raise InputError(f"No sample has the parameter '{unknown}'.{hint}", key)
    events, directions = with_directions(events, parameters, samples)
    sloped = [each for each in parameters if any(events.samples[sample].slope(each).any() for sample in samples)]
    for flat in (each for each in parameters if each not in sloped and f"{each}^2" not in directions):
        raise InputError(f"The weights of the training samples do not change with '{flat}'. Remove it here.", key)

    parts: list[Trained] = []
    by_parity = [[each for each in sloped if events.parities[each] == parity] for parity in ("odd", "even")]
    for outputs in filter(None, (*by_parity, directions)):
        # That a quadratic term or a background has no shape of its own is nothing to warn of.
        with collected_warnings() if outputs is directions else nullcontext():
            parts.append(_trained(run, events, name, outputs, samples, parts[0].symmetry if parts else None))

    floating = [each for each, options in config.parameters.items() if not options.fixed]
    settings = parameters, floating, observable.number_of_bins(MOST_BINS)
    simulation = [(s.key, s.process, s.normalizations, s.parametrisation) for s in events.simulation]
    inputs = [name, [part.folder.name for part in parts], settings, simulation]
    with blamed(key):
        return LearntBins.load(run.cache.folder("bins", inputs, partial(_write, name, events, parts, *settings)))


def _trained(
    run: Run, events: SelectedEvents, name: str, outputs: list[str], samples: list[str], symmetry: str | None
) -> Trained:
    """What `learn` makes of these outputs, with the backgrounds among its samples."""
    observable, key = run.config.observables[name], ("observables", name)
    changes = {
        "learn_bins": None,
        "learn": outputs,
        "symmetry": symmetry or observable.symmetry,
        "training": observable.training.model_copy(update={"samples": samples}),
    }
    config = run.config.model_copy(update={"observables": {name: observable.model_copy(update=changes)}})
    try:
        return training.train(replace(run, config=config), events)[name]
    except InputError as error:
        raise InputError(error.message, (*key, "learn_bins") if error.key == (*key, "learn") else error.key) from error


def _write(
    name: str,
    events: SelectedEvents,
    parts: Sequence[Trained],
    parameters: list[str],
    floating: list[str],
    most: int,
    folder: Path,
) -> None:
    ratios = Ratios(tuple(parts))
    folds, kept = choose_bins(ratios, events.simulation, f"inputs/{name}", parameters, floating, most)
    LearntBins.save(folder, parameters, ratios, folds)
    numbering, networks = folds[0].cells.numbering, [training.results({name: part})[name] for part in parts]
    write_json(folder / _SUMMARY, LearntBinsRecord(numbering.size, numbering.mirrored, kept, networks))
