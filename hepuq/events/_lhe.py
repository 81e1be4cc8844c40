"""Les Houches event files (Alwall et al., hep-ph/0609017), presented with the names of NanoAOD.

The text is scanned and not parsed as XML: generators paste cards into the header without escaping them, and a file
that is cut short must be an error.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import IO

import awkward as ak
import numpy as np

from hepuq._errors import InputError
from hepuq.events._column import Array, Lists
from hepuq.events._particles import electric_charge
from hepuq.events._source import Share, Source, Unreadable, reading

CHUNK = 5_000
_BLOCK = 1 << 20
_MAX_HEADER = 1 << 26

_EVENT_START = re.compile(rb"<event(?:\s[^>]*)?>")
_WEIGHT = re.compile(rb"<wgt\s+id\s*=\s*['\"]([^'\"]*)['\"][^>]*>([^<]*)<")
_EVENT_FIELDS = {"processId": 1, "genWeight": 2, "scale": 3, "alphaQED": 4, "alphaS": 5}
_INTEGERS = {"pdgId": 0, "status": 1, "mother1": 2, "mother2": 3}
_REALS = {"px": 6, "py": 7, "pz": 8, "energy": 9, "mass": 10, "spin": 12}
_FINAL_STATE = {
    "Lepton": (11, 13),
    "Electron": (11,),
    "Muon": (13,),
    "Tau": (15,),
    "Neutrino": (12, 14, 16),
    "Photon": (22,),
    "Jet": (1, 2, 3, 4, 5, 21),
}


@dataclass(frozen=True)
class Header:
    """All that precedes the first event."""

    text: str

    @cached_property
    def weights(self) -> dict[str, str]:
        """The description of each weight, by ID."""
        found = re.findall(
            r"<weight\s[^>]*?\bid\s*=\s*['\"]([^'\"]*)['\"][^>]*?(?:/>|>(.*?)</weight>)", self.text, re.S
        )
        return {name: description.strip() for name, description in found}

    @cached_property
    def reweighted(self) -> list[str]:
        """The IDs of the weights from MadGraph's reweighting to other couplings."""
        groups = "".join(re.findall(r"<weightgroup[^>]*mg_reweighting.*?</weightgroup>", self.text, re.S))
        listed = Header(groups).weights
        return [name for name, text in self.weights.items() if name in listed or "set param_card" in text]

    @cached_property
    def _init(self) -> list[list[str]]:
        blocks = re.findall(r"<init(?:\s[^>]*)?>([^<]*)", self.text)
        return [line.split() for line in (blocks or [""])[-1].splitlines() if line.split()]

    def cross_section(self, mean_weight: float, entries: int) -> float:
        """In pb. The weights average to it or add up to it, as `event_norm` says; otherwise `<init>` states it."""
        stated = re.search(r"(\w+)\s*=\s*event_norm", self.text)
        norm = stated[1].lower() if stated else "average" if abs(int(self._init[0][8])) == 4 else "init"
        if norm in ("average", "bias", "sum"):
            return mean_weight * (entries if norm == "sum" else 1)
        return sum(float(line[0]) for line in self._init[1 : 1 + int(self._init[0][9])])


class _Events:
    """One chunk, as arrays."""

    def __init__(self, texts: list[bytes]) -> None:
        self._texts = texts
        heads, bodies = [], []
        for text in texts:
            head, _, body = text.lstrip().partition(b"\n")
            heads.append(head)
            count = int(head.split(None, 1)[0])
            bodies += body.split(b"\n", count)[:count]
        self.info = _table(heads, 6)
        self.particles = _table(bodies, 13)
        self.lists = Lists.of(self.info[:, 0].astype(np.int64), "file")

    @cached_property
    def weights(self) -> list[dict[bytes, bytes]]:
        return [dict(_WEIGHT.findall(text)) for text in self._texts]

    def final(self, kinds: tuple[int, ...]) -> Array:
        return np.isin(np.abs(self.particles[:, 0]), kinds) & (self.particles[:, 1] == 1)

    def field(self, name: str) -> Array:
        pdg_id = self.particles[:, 0].astype(np.int64)
        if name == "charge":
            return electric_charge(pdg_id)
        if name == "btag":
            return np.abs(pdg_id) == 5
        return self.particles[:, _REALS[name]] if name in _REALS else self.particles[:, _INTEGERS[name]].astype(int)


def _table(lines: list[bytes], width: int) -> Array:
    # Fortran may write exponents with a D.
    words = b" ".join(lines).replace(b"D", b"E").replace(b"d", b"e").split()
    return np.array(list(map(float, words))).reshape(len(lines), width)


class Lhe(Source):
    """Besides `Particle`, the final state is sorted into leptons, jets (quarks and gluons), photons and `MET`."""

    default_weight = "genWeight"

    def __init__(self, path: str, file: IO[bytes]) -> None:
        super().__init__(path)
        self._file = file
        self._chunk = _Events([])
        self._first = 0
        self._weight_sum, self._seen = 0.0, 0
        self._total: int | None = None
        with reading(path):
            self.header = self._read_header()

    def _read_header(self) -> Header:
        text = b""
        while (end := re.search(rb"</init>\s", text)) is None:
            if not (block := self._file.read(_BLOCK)) or len(text) > _MAX_HEADER:
                raise Unreadable(f"{self.path} has no <init> block: it is cut short, or not a Les Houches file.")
            text += block
        self._start = end.end()
        return Header(text[: self._start].decode(errors="replace"))

    def _scan(self) -> Iterator[bytes]:
        self._file.seek(self._start)
        rest, count = b"", 0
        while block := self._file.read(_BLOCK):
            *finished, rest = (rest + block).split(b"</event>")
            count += len(finished)
            for text in finished:
                _, event = _EVENT_START.split(text)
                yield event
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
        span = None if share.pieces == share.fraction == 1 else share.of(self.entries)
        texts = self._scan() if span is None else islice(self._scan(), span.start, span.stop)
        start = span.start if span else 0
        while True:
            with reading(self.path):
                self._chunk, self._first = _Events(list(islice(texts, CHUNK))), start
            size = len(self._chunk.info)
            self._weight_sum += float(self._chunk.info[:, 2].sum())
            self._seen += size
            yield range(start, start + size)
            if size < CHUNK:
                return
            start += size

    def cross_section(self) -> float:
        """In pb, from the events read so far."""
        with reading(self.path):
            return self.header.cross_section(self._weight_sum / max(self._seen, 1), self.entries)

    @property
    def names(self) -> Collection[str]:
        return self._readers

    def read(self, name: str, entries: range) -> ak.Array:
        with reading(self.path):
            return ak.Array(self._readers[name]())

    @cached_property
    def _readers(self) -> dict[str, Callable[[], object]]:
        readers: dict[str, Callable[[], object]] = {name: partial(self._weight, name) for name in self.header.weights}
        readers |= {name: partial(self._info, place) for name, place in _EVENT_FIELDS.items()}
        readers |= {f"MET_{axis}": partial(self._missing, axis) for axis in ("px", "py")}
        for collection in ("Particle", *_FINAL_STATE):
            # No detector sees the charge of a quark.
            fields = (*_INTEGERS, *_REALS, "btag" if collection == "Jet" else "charge")
            readers |= {f"{collection}_{field}": partial(self._particles, collection, field) for field in fields}
        if self.header.weights:
            readers["LHEWeights"] = lambda: np.transpose([self._weight(name) for name in self.header.weights])
        if self.header.reweighted:
            readers["LHEReweightingWeight"] = self._ratios
        return readers

    def _info(self, place: int) -> Array:
        return self._chunk.info[:, place]

    def _missing(self, axis: str) -> Array:
        return self._chunk.lists.total(self._chunk.field(axis) * self._chunk.final(_FINAL_STATE["Neutrino"]))

    def _particles(self, collection: str, field: str) -> ak.Array:
        values = self._chunk.field(field)
        if collection == "Particle":
            return ak.unflatten(values, self._chunk.lists.counts)
        keep = self._chunk.final(_FINAL_STATE[collection])
        return ak.unflatten(values[keep], self._chunk.lists.total(keep))

    def _weight(self, name: str) -> Array:
        texts = [weights.get(name.encode()) for weights in self._chunk.weights]
        if None in texts:
            raise InputError(f"In {self.path}, entry {self._first + texts.index(None)} lacks the weight '{name}'.")
        return _table([text or b"" for text in texts], 1)[:, 0]

    def _ratios(self) -> Array:
        weights = np.transpose([self._weight(name) for name in self.header.reweighted])
        nominal = self._info(_EVENT_FIELDS["genWeight"])[:, None]
        return np.divide(weights, nominal, out=np.ones_like(weights), where=nominal != 0)
