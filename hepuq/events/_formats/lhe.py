"""Les Houches event files (Alwall et al., hep-ph/0609017), presented with the names of NanoAOD.

The text is scanned and not parsed as XML: generators paste cards into the header without escaping them, and a file
that is cut short must be an error.
"""

import gzip
import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from itertools import dropwhile, islice, takewhile
from typing import IO, NamedTuple

import awkward as ak
import numpy as np

from hepuq.core import InputError
from hepuq.events._formats.cross_section import CrossSection, WeightSums, file_cross_section
from hepuq.events._formats.lhe_header import Header
from hepuq.events._formats.source import Share, Source, Unreadable, reading
from hepuq.events._particles import DARK, NEUTRINOS, PARTONS, electric_charge, is_standard, visible_charge
from hepuq.expressions import Array, Lists

CHUNK = 5_000
MAX_HEADER = 64_000_000
MAX_EVENT = 16_000_000
_CHUNK_BYTES = 64_000_000
_BLOCK = 1 << 20
_GZIP = b"\x1f\x8b"

_EVENT_START = re.compile(rb"<event(\s[^<>]*)?>")
_FIRST_EVENT = re.compile(rb"<event(?:group)?[\s>]|</LesHouchesEvents>")
_TRIALS = re.compile(rb"""\btrials\s*=\s*['"]([^'"]*)""")
_WEIGHT = re.compile(rb"""<wgt\s[^<>]*?\bid\s*=\s*['"]?\s*([^'"<>]*[^'"<>\s])[^<>]*>([^<]*)""")
_WEIGHT_LIST = re.compile(rb"<weights(?:\s[^<>]*)?>([^<]*)")
_EVENT_FIELDS = {"processId": 1, "genWeight": 2, "scale": 3, "alphaQED": 4, "alphaS": 5}
_INTEGERS = {"pdgId": 0, "status": 1, "mother1": 2, "mother2": 3}
_REALS = {"px": 6, "py": 7, "pz": 8, "energy": 9, "mass": 10, "spin": 12}
_FINAL_STATE = {
    "Lepton": (11, 13),
    "Electron": (11,),
    "Muon": (13,),
    "Tau": (15,),
    "Neutrino": NEUTRINOS,
    "Photon": (22,),
    "Jet": PARTONS,
}


class _Event(NamedTuple):
    entry: int
    leader: int
    """The first entry of its `<eventgroup>`, or its own."""
    attributes: bytes
    text: bytes


class _Events:
    """One chunk, as arrays."""

    def __init__(self, events: list[_Event]) -> None:
        self.events = events
        heads, bodies = [], []
        for event in events:
            head, _, body = event.text.lstrip().partition(b"\n")
            heads.append(head)
            count = int(head.split(None, 1)[0])
            bodies += body.split(b"\n", count)[:count]
        self.info = _table(heads, 6)
        self.particles = _table(bodies, 13)
        self.pdg_id = self.particles[:, 0].astype(np.int64)
        self.lists = Lists.of(self.info[:, 0].astype(np.int64), "file")
        self.leaders = np.array([event.leader for event in events], np.int64)

    def final(self, kinds: Collection[int]) -> Array:
        return np.isin(np.abs(self.pdg_id), list(kinds)) & (self.particles[:, 1] == 1)

    def field(self, name: str) -> Array:
        if name == "btag":
            return np.abs(self.pdg_id) == 5
        return self.particles[:, _REALS[name]] if name in _REALS else self.particles[:, _INTEGERS[name]].astype(int)

    def add_to(self, sums: WeightSums) -> None:
        _, first, group = np.unique(self.leaders, return_index=True, return_inverse=True)
        sums.entries += len(self.events)
        sums.add(np.bincount(group, self.info[:, _EVENT_FIELDS["genWeight"]]))
        sums.trials += sum(float(n) for row in first for n in _TRIALS.findall(self.events[row].attributes))
        telling = (self.particles[:, 1] == 1) & ~self.final(PARTONS)
        kinds, kind = np.unique(self.pdg_id[telling], return_inverse=True)
        pairs = np.unique(group[self.lists.parents[telling]] * len(kinds) + kind)
        sums.particles.update(dict(zip(kinds.tolist(), np.bincount(pairs % max(len(kinds), 1)).tolist(), strict=True)))


def _table(lines: list[bytes], width: int) -> Array:
    # Fortran may write exponents with a D.
    words = b" ".join(lines).replace(b"D", b"E").replace(b"d", b"e").split()
    return np.array(list(map(float, words))).reshape(len(lines), width)


def _batches(events: Iterator[_Event]) -> Iterator[list[_Event]]:
    """At least one, of limited size. A group stays together."""
    batch: list[_Event] = []
    size = 0
    for event in events:
        if (len(batch) >= CHUNK or size > _CHUNK_BYTES) and event.entry == event.leader:
            yield batch
            batch, size = [], 0
        batch.append(event)
        size += len(event.text)
    yield batch


class Lhe(Source):
    """Besides `Particle`, the final state is sorted into leptons, jets (quarks and gluons), photons and `MET`."""

    FORMAT = "Les Houches"
    default_weight = "genWeight"

    def __init__(self, path: str, file: IO[bytes]) -> None:
        super().__init__(path)
        self._chunk = _Events([])
        self._by_id: list[dict[bytes, bytes]] | None = None
        self._total: int | None = None
        self.sums = WeightSums()
        with reading(path):
            self._file = gzip.GzipFile(fileobj=file) if file.read(2) == _GZIP else file
            file.seek(0)
            self.header = self._read_header()
            self._grouped = self._opening.startswith(b"<eventgroup")
            first = b"".join(event.text for event in islice(self._scan(), 1))
        self.weight_ids = list(self.header.weights) or [
            name.decode(errors="replace") for name, _ in _WEIGHT.findall(first)
        ]
        """Those that the header lists, or else those of the first event."""

    @staticmethod
    def recognises(start: bytes) -> bool:
        return start.startswith(_GZIP) or b"<LesHouchesEvents" in start

    def _read_header(self) -> Header:
        text, end = bytearray(), -1
        while block := self._file.read(_BLOCK):
            # A tag may lie across two blocks.
            fresh = max(len(text) - 32, 0)
            text += block
            end = text.find(b"</init>", fresh) if end < 0 else end
            if end >= 0 and (first := _FIRST_EVENT.search(text, max(end, fresh))):
                self._start, self._opening = first.start(), bytes(first[0])
                return Header(text[: self._start].decode(errors="replace"))
            if len(text) > MAX_HEADER:
                raise Unreadable(f"{self.path} has no event in its first {MAX_HEADER // 10**6} MB: it is damaged.")
        problem = "has no <init> block: it is cut short, or not a Les Houches file" if end < 0 else "is cut short"
        raise Unreadable(f"{self.path} {problem}.")

    def _scan(self) -> Iterator[_Event]:
        self._file.seek(self._start)
        rest, count, leader, in_group = b"", 0, 0, False
        while block := self._file.read(_BLOCK):
            *finished, rest = (rest + block).split(b"</event>")
            for text in finished:
                before, attributes, event = _EVENT_START.split(text)
                if b"eventgroup" in before:
                    leader, in_group = count, before.rfind(b"<eventgroup") > before.rfind(b"</eventgroup")
                yield _Event(count, leader if in_group else count, attributes or b"", event)
                count += 1
            if len(rest) > MAX_EVENT:
                raise Unreadable(f"In {self.path}, entry {count} is over {MAX_EVENT // 10**6} MB long: it is damaged.")
        if b"</LesHouchesEvents>" not in rest or _EVENT_START.search(rest):
            raise Unreadable(f"{self.path} is cut short after {count} events: </LesHouchesEvents> is missing.")
        self._total = count

    @property
    def entries(self) -> int:
        if self._total is None:
            with reading(self.path):
                self._total = sum(1 for _ in self._scan())
        return self._total

    def ranges(self, share: Share) -> Iterator[range]:
        events = self._scan()
        if not share.parts == share.fraction == 1:
            span = share.of(self.entries)
            events = takewhile(lambda e: e.leader < span.stop, dropwhile(lambda e: e.leader < span.start, events))
        with reading(self.path):
            for batch in _batches(events):
                self._chunk, self._by_id = _Events(batch), None
                self._chunk.add_to(self.sums)
                yield range(batch[0].entry, batch[-1].entry + 1) if batch else range(0)

    def cross_section(self) -> CrossSection:
        """From the events read so far."""
        with reading(self.path):
            return file_cross_section(self.path, self.header, self.sums, self.entries)

    @property
    def names(self) -> Collection[str]:
        return self._readers

    def read(self, name: str, entries: range) -> ak.Array:
        with reading(self.path):
            return ak.Array(self._readers[name]())

    @cached_property
    def _readers(self) -> dict[str, Callable[[], object]]:
        readers: dict[str, Callable[[], object]] = {name: partial(self._weight, name) for name in self.weight_ids}
        readers |= {name: partial(self._info, place) for name, place in _EVENT_FIELDS.items()}
        # Only where the beams collide whole is the missing momentum along them known.
        axes = ("px", "py", "pz", "energy") if self.header.has_lepton_beams else ("px", "py")
        readers |= {f"MET_{axis}": partial(self._missing, axis) for axis in axes}
        for collection in ("Particle", *_FINAL_STATE):
            fields = (*_INTEGERS, *_REALS, "charge", *["btag"] * (collection == "Jet"))
            readers |= {f"{collection}_{field}": partial(self._particles, collection, field) for field in fields}
        if self._grouped:
            # As its ID, this keeps an event and its counter-events in one fold.
            readers["event"] = lambda: self._chunk.leaders
        if self.weight_ids:
            readers["LHEWeights"] = lambda: np.transpose([self._weight(name) for name in self.weight_ids])
        if self.header.reweighted:
            readers["LHEReweightingWeight"] = self._ratios
        return readers

    def _info(self, place: int) -> Array:
        return self._chunk.info[:, place]

    def _missing(self, axis: str) -> Array:
        """Of the final particles that leave no trace: neutrinos, and new ones that are stable and neutral."""
        chunk = self._chunk
        new = (chunk.particles[:, 1] == 1) & ~is_standard(chunk.pdg_id)
        dark = new & chunk.final({*DARK, *self.header.neutral} - self.header.unstable) if new.any() else new
        if len(unknown := np.abs(chunk.pdg_id[new & ~dark])):
            kinds = " || ".join(f"abs(Particle_pdgId) == {kind}" for kind in (*NEUTRINOS, unknown[0]))
            raise InputError(
                f"{self.path} has the final particle {unknown[0]}, and does not say whether a detector sees it, so "
                f"`MET` is not known. Sum what escapes: `define: {{unseen: Particle_status == 1 && ({kinds})}}`, and "
                'the object `met: {fields: {px: "sum(Particle_px[unseen])", py: "sum(Particle_py[unseen])"}}`.'
            )
        return chunk.lists.total(chunk.field(axis) * (chunk.final(NEUTRINOS) | dark))

    def _particles(self, collection: str, field: str) -> ak.Array:
        charge = electric_charge if collection == "Particle" else visible_charge
        values = charge(self._chunk.pdg_id) if field == "charge" else self._chunk.field(field)
        if collection == "Particle":
            return ak.unflatten(values, self._chunk.lists.counts)
        keep = self._chunk.final(_FINAL_STATE[collection])
        return ak.unflatten(values[keep], self._chunk.lists.total(keep))

    def _weight(self, name: str) -> Array:
        if self._by_id is None:
            ids = [each.encode() for each in self.weight_ids]
            self._by_id = [self._weights_of(event, ids) for event in self._chunk.events]
        texts = [weights.get(name.encode()) for weights in self._by_id]
        if None in texts:
            entry = self._chunk.events[texts.index(None)].entry
            raise InputError(f"In {self.path}, entry {entry} lacks the weight '{name}'.")
        return _table([text or b"" for text in texts], 1)[:, 0]

    def _weights_of(self, event: _Event, ids: list[bytes]) -> dict[bytes, bytes]:
        """Each is in a `<wgt>` with its ID, or all are in `<weights>`, in the order of the header."""
        if (named := dict(_WEIGHT.findall(event.text))) or not (listed := _WEIGHT_LIST.search(event.text)):
            return named
        if len(values := listed[1].split()) != len(ids):
            raise InputError(
                f"In {self.path}, entry {event.entry} lists {len(values)} weights, but the header names {len(ids)}, so "
                "they cannot be told apart."
            )
        return dict(zip(ids, values, strict=True))

    def _ratios(self) -> Array:
        weights = np.transpose([self._weight(name) for name in self.header.reweighted])
        nominal = self._info(_EVENT_FIELDS["genWeight"])[:, None]
        return np.divide(weights, nominal, out=np.ones_like(weights), where=nominal != 0)
