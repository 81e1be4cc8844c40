"""What a file holds, recognised from its branches and first events and never from its name."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepuq.core import InputError
from hepuq.events import _conventions as conventions
from hepuq.events._checks.units import likely_unit, spectrum
from hepuq.events._formats.files import EventFile
from hepuq.events._formats.lhe import Lhe
from hepuq.events._formats.lhe_header import Point, ReweightCard, named_points
from hepuq.events._formats.root import RootFile
from hepuq.events._formats.source import Share, Unreadable
from hepuq.events._objects.branches import Chunk, Repairs
from hepuq.events._objects.building import AnalysisFrame
from hepuq.events._objects.vocabulary import Declaration, Vocabulary
from hepuq.expressions import Array, Column, objects

FIRST_EVENTS = 2000

_WEIGHTS = (
    *("genweight", "event.weight", "mcweight", "weight_mc", "weight_mc_nosys", "mceventweight", "eventweight"),
    *("event_weight", "evtweight", "evt_weight", "totalweight", "weight", "wgt"),
)
# Any other name that says no more than "the weight of the event", such as `GenEvtInfo.weight`.
_PLAIN = r"(gen(erator)?|mc|ev(en)?t?|info|header|aux(dyn)?|nom(inal)?|nosys|central|tot(al)?|final|[._])*"
_PLAIN_WEIGHT = re.compile(rf"{_PLAIN}(weights?|wgts?|wght|wt){_PLAIN}", re.I)
_ANY_WEIGHT = re.compile(r"weight|wgt|wght|^w$|scale_?factor", re.I)
_NOMINAL_TREE = re.compile(r"(^|/)(events?|eventdata|delphes|collectiontree|reco)$|nominal|nosys|central", re.I)
_SIDE_TREE = re.compile(r"(?i:truth|particle_?level|(^|/)gen|[\d_](up|down|dn)$)|(Up|Down)$")
_RECONSTRUCTED = re.compile(
    r"(analysis)?(lep(ton)?|mu(on)?|el(e|ec|ectron)?|jet|ph(o|oton)?|met|missinget)s?(auxdyn)?", re.I
)
_GENERATED = re.compile(r"gen|lhe|mc|truth|particle", re.I)
_MAX_UNFAMILIAR = 12


def quoted(name: str) -> str:
    """A branch as an expression."""
    return name if re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", name) else f"`{name}`"


@dataclass(frozen=True)
class Found:
    """Objects that were built from the first events."""

    declaration: Declaration
    per_event: float
    single: bool
    median_pt: float
    unit: str


class Survey:
    def __init__(self, file: EventFile) -> None:
        self.file = file
        self.trees = {name: file.source(name).entries for name in file.trees} if isinstance(file, RootFile) else {}
        self.tree = next(iter(self.candidates), None)
        self.source = file.source(self.tree)
        self.entries = self.source.entries
        first = next(self.source.ranges(Share()))
        self._chunk = Chunk(self.source, first if isinstance(self.source, Lhe) else first[:FIRST_EVENTS], Repairs())

    @cached_property
    def candidates(self) -> list[str]:
        """The trees that may hold the events, with the likeliest first. Bookkeeping can have the most entries."""
        if not isinstance(self.file, RootFile):
            return []
        if len(names := self.file.candidates()) < 2:
            return [self.file.main_tree()]
        usual = self.file.event_trees()

        def likelihood(name: str) -> tuple[int, ...]:
            branches, entries = self.file.source(name).names, self.trees[name]
            central, nominal = not _SIDE_TREE.search(name), bool(_NOMINAL_TREE.search(name))
            has_objects = bool(conventions.find_collections(branches))
            return name in usual, central, nominal, has_objects, min(entries, 2), len(branches), entries, -len(name)

        return sorted(names, key=likelihood, reverse=True)

    @property
    def kind(self) -> str:
        names, container = self.source.names, self.source.FORMAT
        if isinstance(self.source, Lhe):
            return "Les Houches events"
        if "luminosityBlock" in names or {"nMuon", "Muon_pt"} <= set(names):
            return f"{container}, NanoAOD style"
        if any(name.endswith(".PT") for name in names):
            return f"{container}, Delphes"
        return f"{container}, ATLAS style" if "eventNumber" in names and "runNumber" in names else container

    def column(self, name: str) -> Column | None:
        """A branch in the first events, if it holds finite numbers."""
        with suppress(InputError):
            if name in self.source.names and (column := self._chunk[name]).values.dtype.kind != "U":
                return column
        return None

    def length(self, name: str) -> int:
        """The number of entries that a list has in each of the first events, or 0."""
        column = self.column(name)
        counts = np.unique(column.lists.counts) if column and column.lists else np.empty(0)
        return int(counts[0]) if len(counts) == 1 else 0

    @cached_property
    def _weight_like(self) -> dict[str, Column]:
        """The branches named like weights that every event has a value of. NaN is left for reading to refuse."""
        chunk = Chunk(self.source, self._chunk.entries, Repairs(sentinels={"*": ["nan"]}))
        of_objects = tuple(f"{collection}{mark}" for collection in self.collections for mark in "._")
        columns = {}
        for name in self.source.names:
            if (_ANY_WEIGHT.search(name) or _PLAIN_WEIGHT.fullmatch(name)) and not name.startswith(of_objects):
                with suppress(InputError):
                    columns[name] = chunk[name]
        filled = {name: column for name, column in columns.items() if not column.lists or column.lists.counts.all()}
        return {name: column for name, column in filled.items() if column.values.dtype.kind != "U"}

    @cached_property
    def weight_branch(self) -> str | None:
        by_lower = {name.lower(): name for name in self._weight_like}
        known = [by_lower[name] for name in _WEIGHTS if name in by_lower]
        return next(iter(known or filter(_PLAIN_WEIGHT.fullmatch, self._weight_like)), None)

    @property
    def other_weights(self) -> list[str]:
        """Further numbers for each event that are named like weights."""
        taken = {self.weight_branch, *self.points}
        plain = [name for name, each in self._weight_like.items() if not each.lists and each.values.dtype.kind == "f"]
        return [name for name in plain if name not in taken]

    @property
    def weight(self) -> str | None:
        """The nominal weight, as an expression. In a list of weights it comes first."""
        if self.weight_branch is None or self.is_data:
            return None
        return quoted(self.weight_branch) + ("[0]" if self._weight_like[self.weight_branch].lists else "")

    @property
    def weight_values(self) -> Array:
        if self.weight_branch is None:
            return np.ones(len(self._chunk.entries))
        column = self._weight_like[self.weight_branch]
        return column.reals[column.lists.offsets[:-1]] if column.lists else column.reals

    @property
    def recorded_weight(self) -> float | None:
        """The sum of weights before any cut, where an ATLAS ntuple records it."""
        tree = self.file.source("sumWeights") if "sumWeights" in self.trees else None
        if tree is None or "totalEventsWeighted" not in tree.names:
            return None
        return float(np.sum(np.asarray(tree.read("totalEventsWeighted", range(tree.entries)), float)))

    @property
    def cross_section(self) -> float | str:
        """In pb, from the first events of an LHE file, or why there is none."""
        assert isinstance(self.source, Lhe)
        try:
            return self.source.cross_section().value
        except Unreadable:
            raise
        except InputError as error:
            return error.message

    @cached_property
    def is_data(self) -> bool:
        """Collision data has weights that are all zero, or no weights but real run numbers and no generator record."""
        if self.weight_branch is not None:
            return len(self.weight_values) > 0 and not self.weight_values.any()
        runs = self.column(conventions.run_branch(self.source.names) or "")
        channels = (self.column(name) for name in self.source.names if name.lower().endswith("channelnumber"))
        generated = any(map(_GENERATED.match, [*self.collections, *self._weight_like])) or bool(self.points)
        generated = generated or any(column and column.values.any() for column in channels)
        return bool(runs and runs.values.min(initial=2) > 1 and len(runs.values) and not generated)

    @property
    def event_id(self) -> tuple[str, ...]:
        return conventions.event_id_branches(self.source.names)

    @cached_property
    def points(self) -> dict[str, Point]:
        """The reweighting points, by the branch that holds the weight at each."""
        stated = ReweightCard.of(self.source.header).listed if isinstance(self.source, Lhe) else {}
        return stated or {name: point for name, point in named_points(self.source.names).items() if self.column(name)}

    @cached_property
    def collections(self) -> list[str]:
        return conventions.find_collections(self.source.names)

    @cached_property
    def objects(self) -> dict[str, Found]:
        """The reconstructed objects, under names that expressions can use."""
        names = ["Lepton", "Jet", "Photon", "MET"] if isinstance(self.source, Lhe) else self._likely_collections()
        declared: dict[str, Declaration] = _numbered_fields(list(self.source.names))
        numbered = defaultdict(list)
        for name in names:
            numbered[re.sub(r"(?<=[A-Za-z])_?\d$", "", name)].append(name)
        for stem, members in numbered.items():
            for own, sources in {stem: members}.items() if stem not in members else ((m, [m]) for m in members):
                label = re.sub(r"^(?=\d)|\W", "_", own.lower())
                declared.setdefault("met" if label == "missinget" else label, Declaration(tuple(map(quoted, sources))))
        built = {name: self._build(name, declaration) for name, declaration in declared.items()}
        return {name: found for name, found in built.items() if found}

    def _likely_collections(self) -> list[str]:
        measured = [name for name in self.collections if not _GENERATED.match(name) and "." not in name]
        familiar = [name for name in measured if _RECONSTRUCTED.fullmatch(name)]
        crowded = len(self.collections) > _MAX_UNFAMILIAR or "Delphes" in self.kind
        return (familiar if familiar and crowded else measured or self.collections)[:_MAX_UNFAMILIAR]

    def _build(self, name: str, declaration: Declaration) -> Found | None:
        try:
            built = objects(AnalysisFrame(self._chunk, Vocabulary({name: declaration})).named(name))
            pt, momentum = (built[f].reals[built[f].passes] for f in ("pt", "p" if "eta" in built else "pt"))
        except Unreadable:
            raise
        except InputError:
            return None
        per_event = len(pt) / max(len(self._chunk.entries), 1)
        median = float(np.median(positive)) if len(positive := spectrum(pt)) else 0.0
        return Found(declaration, per_event, built.lists is None, median, likely_unit(pt, momentum))

    @property
    def units(self) -> str:
        """The standard fixes that of LHE files. Soft objects pass for GeV in MeV, and for TeV in GeV."""
        found = sorted(self.objects.values(), key=lambda found: found.median_pt)
        if isinstance(self.source, Lhe) or not found:
            return "GeV"
        return "MeV" if any(each.unit == "MeV" for each in found) else found[-1].unit


def _numbered_fields(names: list[str]) -> dict[str, Declaration]:
    """Flat ntuples that number their objects last, as in `pt1` and `pt2`, or `lep_pt_0` and `lep_pt_1`."""
    stems: dict[str, dict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    for name in names:
        if (match := re.fullmatch(r"(?:(\w+)_)?([A-Za-z]+)_?(\d)", name)) and (
            field := conventions.canonical_field(match[2])
        ):
            stems[(match[1] or "particle").lower()][field][int(match[3])] = name
    declarations = {}
    for stem, fields in stems.items():
        system = ("pt", "eta", "phi") if {"pt", "eta", "phi"} <= set(fields) else ("px", "py", "pz")
        if set(system) <= set(fields) and not stem[0].isdigit():
            numbers = sorted(fields[system[0]])
            complete = [f for f in (*system, "mass", "energy", "charge", "pdgId") if set(numbers) <= set(fields[f])]
            declarations[stem] = Declaration(fields={f: [fields[f][n] for n in numbers] for f in complete})
    return declarations


def yaml_text(value: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_][\w.]*", value) and value.lower() not in ("null", "true", "false")
    return value if plain else json.dumps(value, ensure_ascii=False)


def yaml_list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(yaml_text, values))}]"
