"""How experiments and programs name their branches."""

import re
from collections.abc import Collection, Iterable, Mapping

# The spellings of each field, in lower case. Members of split ROOT vector classes come last.
_SPELLINGS = {
    "pt": "pt fcoordinates.fpt",
    "eta": "eta fcoordinates.feta",
    "phi": "phi fcoordinates.fphi",
    "mass": "mass m fcoordinates.fm",
    "energy": "energy e en pe fe fcoordinates.fe fcoordinates.ft",
    "px": "px fp.fx fp.px fx fcoordinates.fx momentum.x",
    "py": "py fp.fy fp.py fy fcoordinates.fy momentum.y",
    "pz": "pz fp.fz fp.pz fz fcoordinates.fz momentum.z",
    "charge": "charge q ch",
    "pdgId": "pdgid pid pdg_id pdg",
}
_MISSING_SPELLINGS = {"pt": "met et", "px": "mpx metx x", "py": "mpy mety y"}
_MISSING = re.compile(r"(?<![a-z])met|MET|Met(?![a-z])|[Mm]iss(?!ion)")
_FOUR_VECTOR = r"(p4|tlv|lv)"

NINES = (99, 999, 9999, 99999)
"""The usual placeholders for "no value", of either sign."""
MOMENTUM = ("pt", "eta", "phi", "mass", "energy", "px", "py", "pz")
ENERGIES = re.compile(
    r"((true|truth|gen|mc|raw|reco|calo|track|trk)_?)?(p[txyze]?|p_[exyz]|e|et|energy|m|mm|mt|mass|sumet|sumpt)"
    r"(_?(syst|err|error|nosys|nom|raw|true|truth|gen))?|(topo)?(pt|et)(var)?cone\d+\w*",
    re.I,
)
"""The fields that `units` applies to."""

# The parts of an event's ID, each with its spellings in lower case.
_RUN = "run runnumber run_number runnum runno run_id runid __run__ eventinfoauxdyn.runnumber eventheader.runnumber"
_EVENT = (
    "event evt eventnumber event_number eventnum evtnum eventno evtno event_id eventid __event__ "
    "eventinfoauxdyn.eventnumber eventheader.eventnumber"
)
_ID_PARTS = ("__experiment__", _RUN, "luminosityblock lumi subrun", _EVENT, "__production__")
_WITHOUT_RUN = "event.number eventnumber event_number event"


def is_missing_momentum(name: str) -> bool:
    return bool(_MISSING.search(name)) and "jet" not in name.lower()


def is_transverse(collection: str, fields: Mapping[str, str]) -> bool:
    """Whether a collection is missing momentum without a pz. Delphes's `MET` is, whatever `Eta` stands beside it."""
    spelt_pt = any(canonical_field(field) == "pt" and branch.endswith(field) for field, branch in fields.items())
    return is_missing_momentum(collection) and "pz" not in fields and not (spelt_pt and "eta" in fields)


def _spelt(parts: Iterable[str], names: Iterable[str]) -> tuple[str, ...]:
    by_lower = {name.lower(): name for name in names}
    found = ([by_lower[spelling] for spelling in part.split() if spelling in by_lower] for part in parts)
    return tuple(spellings[0] for spellings in found if spellings)


def event_id_branches(names: Collection[str]) -> tuple[str, ...]:
    """
    >>> event_id_branches(["x", "__event__", "__run__", "__experiment__"])
    ('__experiment__', '__run__', '__event__')
    """
    return _spelt(_ID_PARTS if len(_spelt([_RUN, _EVENT], names)) == 2 else [_WITHOUT_RUN], names)


def run_branch(names: Collection[str]) -> str | None:
    """The run number, where it is a part of the event's ID."""
    found = _spelt([_RUN, _EVENT], names)
    return found[0] if len(found) == 2 else None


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
            beside = _fields_after(f"{stem}_", names, missing) | _fields_after(f"{stem}.", names, missing)
            others = [name for name in beside if canonical_field(name, missing=missing) not in MOMENTUM]
            return fields | {name: beside[name] for name in others if name not in fields}
    return {}


def find_collections(names: Collection[str]) -> list[str]:
    """The collections with a direction. A lone `Electron_sumPt` is none, unless the file has nothing better."""
    ending = re.compile(
        rf"[_.]?({_FOUR_VECTOR}\.)?(pt|px|phi|fp\.fx|fx|fcoordinates\.(fpt|fx)|momentum\.x)(_nosys)?$",
        re.I,
    )
    stems = dict.fromkeys(name[: match.start()] for name in names if (match := ending.search(name)))
    found = {stem: fields for stem in stems if stem and (fields := collection_fields(stem, names))}
    return [stem for stem, fields in found.items() if {"eta", "phi", "py"} & set(fields)] or list(found)
