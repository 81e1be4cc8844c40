"""Which sample of a finished run a file belongs to, and so how it is read and whether it is blind."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import awkward as ak
import numpy as np

from hepuq.config import Config
from hepuq.core import InputError, suggest, warn
from hepuq.events import Lhe, Sample, Share, Source, open_events
from hepuq.expressions import names_in
from hepuq.results import Inputs, is_named

# What generators leave in NanoAOD, ATLAS, Delphes and EDM4hep files, and in ntuples made from those.
_GENERATED = re.compile(
    r"gen_?weight|generator_weight|LHE(Weight_\w+|\w+Weight)|Gen(Part|Jet)[_.]pt|(\w+\.)?mc_?(event)?weights?|weight_mc"
    r"|Event\.Weight|Particle\.PT|MCParticles?\.PDG",
    re.I,
)
_CONVENTIONS = ("tree", "units", "objects", "define", "selection", "defaults", "sentinels", "event_id", "certified")
_LOOKED_AT = 1000  # entries
_MEASURED = 20  # distinct fractional values, which no two unrelated files have in the same order


def sample_of(file: str, config: Config, inputs: Inputs, stated: str | None, *, blind: bool) -> str:
    """The sample whose conventions the file is read with. If the run is `blind`, collision data is refused."""
    samples = config.samples
    if stated is not None and stated not in samples:
        hint = suggest(stated, samples) or f" It has: {', '.join(samples)}."
        raise InputError(f"The run has no sample '{stated}'.{hint}")
    owners = _owners(file, config, inputs)
    if blind and any(names and all(samples[n].is_collisions for n in names) for names in (owners, stated and [stated])):
        raise InputError(f"{file} is collision data, and the run is blind. Add --unblind to see its scores.")
    if stated is not None:
        units = _convention(samples[stated], "units")
        if owners and all(_convention(samples[name], "units") != units for name in owners):
            raise InputError(
                f"{file} is a file of '{owners[0]}', whose units are not the {units} of '{stated}'. Leave out --sample."
            )
        if blind and not owners and (original := _collisions_repeated(file, samples[stated].tree, config, inputs)):
            raise InputError(f"{file} holds the collision data of {original}. Add --unblind to see its scores.")
        return stated
    if not owners and _is_simulation(file, config, inputs):
        owners = [name for name, sample in samples.items() if not sample.is_collisions]
    elif not owners and blind:
        raise InputError(
            f"The run is blind and did not read {file}, which has no mark of simulation and may be collision data. Say "
            f"what it is with --sample ({', '.join(samples)}). Collision data also needs --unblind."
        )
    candidates = owners or list(samples)
    first, *others = [name for name in candidates if not samples[name].data_driven] or candidates
    for name in others:
        for key in _CONVENTIONS:
            if _convention(samples[name], key) != _convention(samples[first], key):
                raise InputError(
                    f"{file} could be read like '{first}' or like '{name}', which differ in `{key}`. Say which with "
                    "--sample."
                )
    return first


def is_weighted_like(file: str, config: Config, inputs: Inputs, guessed: str) -> bool:
    """Whether the weights of the sample that `sample_of` chose are surely those of the file."""
    owners, samples = _owners(file, config, inputs), config.samples
    simulated = [name for name, sample in samples.items() if not sample.is_collisions]
    candidates = owners or (simulated if _is_simulation(file, config, inputs) else [])
    candidates = [name for name in candidates if not samples[name].data_driven] or candidates
    if candidates and all(_weights(samples[name]) == _weights(samples[guessed]) for name in candidates):
        return True
    if any(_weights(samples[name]) for name in candidates or simulated):
        warn(f"The drift report counts each event of {file} once. If they have weights, say whose with --sample.")
    return False


def _weights(sample: Sample) -> set[str]:
    """Those that differ between events."""
    return {text for text in (sample.weight, *sample.scale_factors.values()) if text and names_in(text)}


def _owners(file: str, config: Config, inputs: Inputs) -> list[str]:
    return inputs.samples_with(file) or [
        name for name, sample in config.samples.items() if any(is_named(file, each) for each in sample.files or ())
    ]


def _convention(sample: Sample, key: str) -> object:
    return sample.units or "GeV" if key == "units" else sample.model_dump(mode="json", include={key})


def _collisions_repeated(file: str, tree: str | None, config: Config, inputs: Inputs) -> str | None:
    """The file of collision data whose first events this one starts with, as a merged or converted copy does."""
    if _is_simulation(file, config, inputs):
        return None
    with open_events(file) as opened:
        source = opened.source(tree)
        for name, sample in config.samples.items():
            for path in inputs.samples.get(name, ()) if sample.is_collisions else ():
                with suppress(InputError), open_events(path) as original:
                    if _start_alike(source, original.source(sample.tree)):
                        return path
    return None


def _start_alike(*sources: Source) -> bool:
    """Judged by the first shared branch of measured values, in single precision."""
    entries = min((next(source.ranges(Share(chunk=_LOOKED_AT))) for source in sources), key=len)
    for name in (name for name in sources[0].names if name in sources[1].names):
        with suppress(InputError):
            ours, theirs = (np.asarray(ak.flatten(source.read(name, entries), axis=None)) for source in sources)
            if ours.dtype.kind == "f" and len(np.unique(ours[ours != np.floor(ours)])) >= _MEASURED:
                return np.array_equal(ours.astype(np.float32), theirs.astype(np.float32), equal_nan=True)
    return False


def _is_simulation(file: str, config: Config, inputs: Inputs) -> bool:
    """Ntuples often give collision data the generator's branches too, filled with 0 or 1."""
    weights = {sample.weight for sample in config.samples.values() if sample.weight}
    trees = {sample.tree for sample in config.samples.values()}
    marks = dict(_marks(file, trees, weights))
    for name, sample in config.samples.items():
        if sample.is_collisions and marks:
            in_data = dict.fromkeys(marks, False)  # if the data is out of reach, any placeholder may be in it
            if path := next(iter(inputs.samples.get(name, ())), None):
                with suppress(InputError):
                    in_data = dict(_marks(path, [sample.tree], weights))
            marks = {m: telling for m, telling in marks.items() if m not in in_data or (telling and not in_data[m])}
    return bool(marks)


def _marks(path: str, trees: Collection[str | None], weights: Collection[str]) -> Iterator[tuple[str, bool]]:
    """Each sign of a generator, and whether it holds more than a placeholder would."""
    with open_events(path) as file:
        if file.generated_weight():
            yield "Runs", True
        for tree in trees:
            with suppress(InputError):
                source = file.source(tree)
                if isinstance(source, Lhe):
                    yield "LHE", True
                    return
                entries = next(source.ranges(Share(chunk=_LOOKED_AT)))
                for name in (name for name in source.names if name in weights or _GENERATED.fullmatch(name)):
                    values = set(ak.to_list(ak.flatten(source.read(name, entries), axis=None)))
                    if any(value > 0 for value in values):
                        yield name, any(value > 0 and value != 1 for value in values)
