"""What follows when branches of a particle's momentum are shifted: its mass and energy, and the missing momentum."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from hepuq.core import InputError, Key
from hepuq.events import _conventions as conventions
from hepuq.events._objects.frame import Frame
from hepuq.events._objects.vocabulary import Reach, Vocabulary, as_texts
from hepuq.expressions import Array, Column, Objects, align, column, names_in, worst

_TRANSVERSE = ("pt", "phi", "px", "py")
_POLAR, _CARTESIAN = ("pt", "phi", "eta"), ("px", "py", "pz")
# Generated momenta neither enter the measured missing momentum nor follow it; nor does one of uncalibrated objects.
_GENERATED = re.compile(r"(?<![a-z])(gen|lhe|truth|true)|(?-i:Gen|True|Truth)", re.I)
_UNCALIBRATED = re.compile(r"raw|calo|tk|tra?c?k", re.I)
_PT = re.compile(r"(?<![a-z])pt(?![a-z])|P[tT](?![a-z])")
# These cluster the same energy as the small jets do.
_RECLUSTERED = re.compile(r"fat|ak8|large|subjet|^ljet", re.I)
_BARE_MISSING = re.compile(r"(pf|puppi)?_?(met|missing_?et|[ep]t_?miss)", re.I)


@dataclass(frozen=True, eq=False)
class Body:
    """Stored particles, or a missing momentum."""

    label: str
    fields: Mapping[str, str]
    """The expression or branch of each stored component."""
    branches: Mapping[str, frozenset[str]]
    """What each component is read from."""
    missing: bool
    owner: str | None = None
    """The declared object that it is part of."""

    def is_named(self, pattern: re.Pattern[str]) -> bool:
        text = self.fields.get("pt") or self.fields["px"]
        return bool(pattern.search(self.label) or (text.isidentifier() and pattern.search(text)))

    def touched(self, shifted: Collection[str], fields: Collection[str] = conventions.MOMENTUM) -> list[str]:
        """Those of `fields` that read one of the `shifted` branches."""
        return [field for field, read in self.branches.items() if field in fields and not read.isdisjoint(shifted)]

    def moves(self, shifted: Collection[str]) -> bool:
        return bool(self.touched(shifted, _TRANSVERSE))

    def own_branch(self, field: str) -> str | None:
        """The one branch that only this component reads."""
        own = self.branches[field].difference(*(read for other, read in self.branches.items() if other != field))
        return next(iter(own)) if len(own) == 1 else None


def find_bodies(vocabulary: Vocabulary, names: Collection[str], shifted: Collection[str]) -> list[Body]:
    """The stored parts of the declared objects, and then the file's collections, which cuts may name directly."""

    def body(label: str, fields: Mapping[str, str], missing: bool, owner: str | None = None) -> Body:
        read = {field: frozenset(Reach([text], vocabulary, names).branches) for field, text in fields.items()}
        return Body(label, fields, read, missing, owner)

    bodies = []
    for name in vocabulary.objects:
        for label, fields in _parts(name, vocabulary, names):
            labels = (name, label, fields.get("pt") or fields.get("px", ""))
            bodies.append(body(label, fields, any(map(conventions.is_missing_momentum, labels)), name))
    hinted = [name for name in names if conventions.is_missing_momentum(name)]
    stems = [*conventions.find_collections(names), *(re.sub(r"[_.][^_.]*$", "", name) for name in hinted)]
    for stem in dict.fromkeys(stems):
        if fields := _momentum(conventions.collection_fields(stem, names)):
            bodies.append(body(stem, fields, conventions.is_missing_momentum(stem)))
    bodies += [body(name, {"pt": name}, True) for name in names if _BARE_MISSING.fullmatch(name)]
    loose = [name for name in shifted if name in names and not any(each.touched([name]) for each in bodies)]
    found = {name: fields for name in loose if (fields := _beside(name, names))}
    return bodies + [body(name, fields, conventions.is_missing_momentum(name)) for name, fields in found.items()]


def _beside(branch: str, names: Collection[str]) -> dict[str, str]:
    """The components of a pT that is in no collection: `phi1` for `pt1`, or `Jet_phi` for `Jet_pt_nom`."""
    if (match := _PT.search(branch)) is None:
        return {}
    head, tail = branch[: match.start()], branch[match.end() :]
    fields: dict[str | None, str] = {}
    for ending in ("", tail):
        middles = {name: name[len(head) :].removesuffix(ending) for name in names if name.endswith(ending)}
        fields |= {conventions.canonical_field(part): name for name, part in middles.items() if name.startswith(head)}
    found = {field: fields[field] for field in ("eta", "phi", "mass", "energy") if field in fields}
    return found | {"pt": branch} if "phi" in found else {}


def _momentum(fields: Mapping[str, str]) -> dict[str, str]:
    return {field: fields[field] for field in conventions.MOMENTUM if field in fields}


def _parts(name: str, vocabulary: Vocabulary, names: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    declaration = vocabulary.objects[name]
    given = {field: as_texts(texts) for field, texts in declaration.fields.items() if field in conventions.MOMENTUM}
    if not declaration.sources:
        for place in range(max(map(len, given.values()))):
            yield name, {field: texts[place % len(texts)] for field, texts in given.items()}
    for collection, stored in vocabulary.collections(name, names):
        if fields := _momentum(stored):
            for field, (text, *_) in given.items():
                if all(each in names or each.split(".")[0] in vocabulary for each in names_in(text)):
                    fields[field] = text
                elif text in stored:
                    fields[field] = stored[text]
            yield collection, fields


class Recoil:
    """The new values of the branches that follow those which differ between two frames of the same events."""

    def __init__(self, before: Frame, after: Frame, shifted: Collection[str], bodies: Sequence[Body], key: Key) -> None:
        self._before, self._after, self._shifted, self._bodies, self._key = before, after, shifted, bodies, key
        self._vectors = cache(self._read_vectors)

    def followers(self) -> dict[str, Callable[[], Column]]:
        """Each is computed only if it is read."""
        found: dict[str, Callable[[], Column]] = {}
        for body, field in following(self._bodies, self._shifted):
            branch = body.own_branch(field)
            for each in [branch] if branch else body.branches[field] if body.missing else ():
                found.setdefault(each, partial(self._follow, body, field))
        return found

    def _follow(self, body: Body, field: str) -> Column:
        branch, text = body.own_branch(field), body.fields[field].strip("`")
        if branch is None or (text != branch and field in ("phi", "eta")):
            raise self._cannot_follow(body, "it is not given by plain branches")
        if not body.missing and not body.touched(self._shifted):
            raise self._cannot_follow(body, "it has no eta. If it is the missing momentum, call it `met`")
        with np.errstate(all="ignore"):
            new = self._component(body, field) if body.touched(self._shifted) else self._missing(body, field)
        stored = self._before.branch(branch)
        if text != branch:  # the expression is taken to be a multiple of its branch
            new = stored.reals * _ratio(new, self._value(self._before, body, field).reals)
        return Column(np.where(np.isfinite(new), new, stored.reals), stored.lists, stored.flaws)

    def _cannot_follow(self, body: Body, why: str) -> InputError:
        branches = ", ".join(sorted(frozenset().union(*body.branches.values())))
        return InputError(
            f"'{body.label}' cannot follow this shift, because {why}. Otherwise list its new values here ({branches}); "
            "a branch that is given as itself stays as it is.",
            self._key,
        )

    @staticmethod
    def _value(frame: Frame, body: Body, field: str) -> Column:
        text = body.fields[field]
        return frame.branch(text) if text in frame.branches.names else column(frame.value(text))

    def _read_vectors(self, body: Body) -> tuple[Objects, Objects]:
        """Before and after, from the system of components that the shift lists."""
        cartesian = body.touched(self._shifted, _CARTESIAN) or not {"pt", "phi"} <= set(body.fields)
        system = _CARTESIAN if cartesian and {"px", "py"} <= set(body.fields) else _POLAR
        fields = [field for field in system if field in body.fields]
        if system[2] not in fields:
            fields += [field for field in ("eta", "pz") if field in body.fields]

        def vectors(frame: Frame) -> Objects:
            columns = align([self._value(frame, body, field) for field in fields])
            stored = {field: partial(columns.__getitem__, place) for place, field in enumerate(fields)}
            return Objects(body.label, stored, columns[0].lists)

        return vectors(self._before), vectors(self._after)

    def _component(self, body: Body, field: str) -> Array:
        """The mass scales as the pT does, unless the shift gives the mass or the energy."""
        old, new = self._vectors(body)
        scale = _ratio(new["pt"].reals, old["pt"].reals)
        if field not in ("mass", "energy"):
            return new[field].reals
        stored = self._value(self._before, body, field).spread(old.lists).reals
        if "p" not in old or (field == "mass" and not body.touched(self._shifted, ["energy"])):
            return stored * scale
        if field == "mass":
            squared = self._value(self._after, body, "energy").reals ** 2 - new["p"].reals ** 2
            return np.copysign(np.sqrt(np.abs(squared)), squared)
        squared = (stored**2 - old["p"].reals ** 2) * scale**2
        if body.touched(self._shifted, ["mass"]):
            squared = self._value(self._after, body, "mass").reals ** 2
        return np.copysign(np.sqrt(np.maximum(new["p"].reals ** 2 + squared, 0)), stored)

    def _missing(self, body: Body, field: str) -> Array:
        """It loses the momentum that the particles gain."""
        old, _ = self._vectors(body)
        if "px" not in old:
            raise self._cannot_follow(body, "its direction is not stored")
        parents = slice(None) if old.lists is None else old.lists.parents
        axes = [axis for axis in _CARTESIAN if axis in old]
        moved = {axis: Column(old[axis].reals - self._gain[axis][parents], old.lists) for axis in axes}
        new = Objects(body.label, {axis: partial(moved.__getitem__, axis) for axis in axes}, old.lists)
        return np.where(old["pt"].reals < 0, np.nan, new[field].reals)

    @cached_property
    def _gain(self) -> dict[str, Array]:
        """By event. A particle that is stored twice, as a muon and as a lepton, has the same azimuth in both."""
        gain = {axis: np.zeros(self._before.size) for axis in _CARTESIAN}
        counted = np.empty(0, complex)
        for body in _recoiling(self._bodies, self._shifted):
            old, new = self._vectors(body)
            if "px" not in old:
                message = f"The missing momentum cannot follow '{body.label}', which has no phi. Map it under `fields`"
                raise InputError(f"{message}, or list the new missing momentum here.", self._key)
            parents = np.arange(self._before.size) if old.lists is None else old.lists.parents
            places = parents + 1j * old["phi"].reals.round(6)
            steps = {axis: new[axis].reals - old[axis].reals for axis in _CARTESIAN if axis in old}
            # Padding and masked values are no particles.
            real = Column(old["pt"].reals > 0, None, worst([old["px"].flaws, new["px"].flaws])).passes
            real &= (steps["px"] != 0) | (steps["py"] != 0)
            real &= ~np.isin(places, counted)
            counted = np.concatenate([counted, places[real]])
            for axis, step in steps.items():
                gain[axis] += np.bincount(parents[real], step[real], self._before.size)
        return gain


def _ratio(new: Array, old: Array) -> Array:
    return np.divide(new, old, out=np.ones_like(new), where=old != 0)


def _recoiling(bodies: Sequence[Body], shifted: Collection[str]) -> list[Body]:
    """The particles whose shift the missing momentum takes up, each set of branches once."""
    moved: dict[frozenset[str], Body] = {}
    for body in bodies:
        if body.moves(shifted) and not body.missing and not body.is_named(_GENERATED):
            read = frozenset().union(*(body.branches.get(field, ()) for field in ("pt", "px")))
            if all(read.isdisjoint(other) or body.owner for other in moved):
                moved.setdefault(read, body)
    small = [body for body in moved.values() if not body.is_named(_RECLUSTERED)]
    return small if any("jet" in body.label.lower() for body in small) else list(moved.values())


def following(bodies: Sequence[Body], shifted: Collection[str]) -> Iterator[tuple[Body, str]]:
    """The components that a shift of these branches moves too."""
    recoiling = _recoiling(bodies, shifted)
    listed = {read for body in bodies if body.missing and body.touched(shifted) for read in body.branches.values()}
    for body in bodies:
        touched = body.touched(shifted)
        if body.missing and (touched or not listed.isdisjoint(body.branches.values())):
            fields = _redundant(body, touched)
        elif body.missing:
            follows = recoiling and not any(map(body.is_named, (_GENERATED, _UNCALIBRATED)))
            fields = [*_POLAR, *_CARTESIAN] if follows else []
        elif touched:
            fields = [*_redundant(body, touched), "energy"]
            fields += ["mass"] if body.moves(shifted) or "energy" in touched else []
        elif body.owner and set(body.fields) <= set(_TRANSVERSE):
            fields = list(_TRANSVERSE) if any({"eta", "pz"} & set(each.fields) for each in recoiling) else []
        else:
            fields = []
        yield from ((body, field) for field in fields if field in body.fields and field not in touched)


def _redundant(body: Body, touched: Collection[str]) -> list[str]:
    """Where both systems of components are stored, the one that is not shifted."""
    if not touched or not set(_TRANSVERSE) <= set(body.fields):
        return []
    return list(_POLAR if set(touched) & set(_CARTESIAN) else _CARTESIAN)
