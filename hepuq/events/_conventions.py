"""How experiments and programs name their branches."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

# The spellings of each field, in lower case. Members of split ROOT vector classes come last.
_SPELLINGS = {
    "pt": "pt fcoordinates.fpt",
    "eta": "eta fcoordinates.feta",
    "phi": "phi fcoordinates.fphi",
    "mass": "mass m fcoordinates.fm",
    "energy": "energy e en fe fcoordinates.fe fcoordinates.ft",
    "px": "px fp.fx fp.px fx fcoordinates.fx",
    "py": "py fp.fy fp.py fy fcoordinates.fy",
    "pz": "pz fp.fz fp.pz fz fcoordinates.fz",
    "charge": "charge q ch",
    "pdgId": "pdgid pid pdg_id pdg",
}
_MISSING_SPELLINGS = {"pt": "met et", "px": "mpx metx x", "py": "mpy mety y"}
_MISSING = re.compile(r"(?<![a-z])met|MET|Met(?![a-z])|[Mm]iss")
_FOUR_VECTOR = r"(p4|tlv|lv)"

MOMENTUM = ("pt", "eta", "phi", "mass", "energy", "px", "py", "pz")
ENERGIES = re.compile(r"(pt|px|py|pz|p|mass|energy|et|sumet|(pt|et)_?(syst|err)|(topo)?(pt|et)(var)?cone\d+\w*)", re.I)
"""The fields that `units` applies to."""

_EVENT_IDS = [
    ("run", "luminosityblock", "event"),
    ("run", "lumi", "event"),
    ("run", "lumi", "evt"),
    ("run", "event"),
    ("run", "evt"),
    ("runnumber", "eventnumber"),
    ("eventinfoauxdyn.runnumber", "eventinfoauxdyn.eventnumber"),
    ("event.number",),
    ("eventnumber",),
    ("event_number",),
    ("event",),
]


def is_missing_momentum(name: str) -> bool:
    return bool(_MISSING.search(name)) and "jet" not in name.lower()


def event_id_branches(names: Iterable[str]) -> tuple[str, ...]:
    by_lower = {name.lower(): name for name in names}
    found = next((ids for ids in _EVENT_IDS if all(name in by_lower for name in ids)), ())
    return tuple(by_lower[name] for name in found)


def canonical_field(suffix: str, *, missing: bool = False) -> str | None:
    """
    >>> canonical_field("PT"), canonical_field("p4.fP.fX"), canonical_field("MET", missing=True)
    ('pt', 'px', 'pt')
    """
    spelling = re.sub(rf"^{_FOUR_VECTOR}\.|_nosys$", "", suffix.lower())
    tables = (_SPELLINGS, _MISSING_SPELLINGS) if missing else (_SPELLINGS,)
    return next((name for table in tables for name, known in table.items() if spelling in known.split()), None)


def _fields_after(prefix: str, names: Collection[str], missing: bool) -> dict[str, str]:
    stored = {name[len(prefix) :]: name for name in names if name.startswith(prefix) and name != prefix}
    fields: dict[str, str] = {}
    # The longest spelling wins: in `Particle.Mass` and `Particle.M`, or `charge` and `ch`, it is the surer one.
    for suffix in sorted(stored, key=len, reverse=True):
        if field := canonical_field(suffix, missing=missing):
            fields.setdefault(field, stored[suffix])
    return {**stored, **fields}


def collection_fields(collection: str, names: Collection[str]) -> dict[str, str]:
    """The branch behind each field of a collection, under its stored name and its usual one. Empty if there is none.

    >>> collection_fields("Muon", ["Muon.PT", "Muon.D0", "Jet.PT"])
    {'PT': 'Muon.PT', 'D0': 'Muon.D0', 'pt': 'Muon.PT'}
    """
    missing = is_missing_momentum(collection)
    stem = re.sub(rf"[_.]?{_FOUR_VECTOR}$", "", collection, flags=re.I) or collection
    for prefix in (f"{stem}_", f"{stem}.", stem, f"{collection}."):
        fields = _fields_after(prefix, names, missing)
        if missing and collection in names and "phi" in fields:
            fields.setdefault("pt", collection)
        if "pt" in fields or {"px", "py"} <= set(fields):
            return fields
    return {}


def find_collections(names: Collection[str]) -> list[str]:
    """The collections with a direction. A lone `Electron_sumPt` is none, unless the file has nothing better."""
    ending = re.compile(
        rf"[_.]?({_FOUR_VECTOR}\.)?(pt|px|phi|fp\.fx|fx|fcoordinates\.(fpt|fx))(_nosys)?$",
        re.I,
    )
    stems = dict.fromkeys(name[: match.start()] for name in names if (match := ending.search(name)))
    found = {stem: fields for stem in stems if stem and (fields := collection_fields(stem, names))}
    return [stem for stem, fields in found.items() if {"eta", "phi", "py"} & set(fields)] or list(found)
