"""Shift systematics while a file is read: the changed events, and whether the analysis sees the change."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from hepuq.core import InputError, Key, suggest
from hepuq.events._conventions import canonical_field
from hepuq.events._declarations.dataset import Effect
from hepuq.events._objects.branches import Replaced
from hepuq.events._objects.frame import Frame, NoEvents
from hepuq.events._objects.vocabulary import Reach, as_texts, blamed, is_unconditional
from hepuq.events._selection.fileset import FileSet
from hepuq.events._selection.parts import Logbook
from hepuq.events._selection.plan import DIRECTIONS, SamplePlan, side
from hepuq.events._systematics.recoil import Body, Recoil, find_bodies, following
from hepuq.events._systematics.thresholds import Migration
from hepuq.expressions import Array, Column, align, column, derived

_ENOUGH = 40


def shifted_bodies(frame: Frame, plan: SamplePlan) -> list[Body]:
    """The particles and missing momenta that shifts may move. They are the same in all chunks of a tree."""
    shifted = [branch for effect in plan.effects for branch in effect.systematic.shift or ()]
    return find_bodies(frame.vocabulary, frame.branches.names, shifted) if shifted else []


def read_shifts(
    whole: Frame, plan: SamplePlan, log: Logbook, bodies: list[Body], reselect: Callable[..., Array]
) -> None:
    """`reselect(changed, *table)` selects changed events anew, stores them, and gives their terms."""
    if not (effects := [effect for effect in plan.effects if effect.systematic.shift]):
        return
    names = whole.branches.names
    cuts = [*(text for text, _ in plan.cuts.values()), *plan.regions.values()]
    after_cuts = Reach(_after_cuts(plan), whole.vocabulary, names)
    reach = Reach([*cuts, *_after_cuts(plan)], whole.vocabulary, names)
    migration = Migration(whole, plan, reach, log)
    for effect in effects:
        shifted = list(effect.systematic.shift or ())
        moving = {*shifted, *(branch for body, field in following(bodies, shifted) for branch in body.branches[field])}
        log.add("felt", effect.nuisance, value=len(moving & after_cuts.branches))
        for direction in DIRECTIONS:
            listed = _listed(whole, effect, direction, bodies)
            key = ("systematics", effect.name, "shift")
            with whole.on(listed) as bare:
                recoil = Recoil(whole, bare, shifted, bodies, key)
                with whole.on(Replaced(listed, recoil.followers())) as changed:
                    terms = reselect(changed, "shift", effect.nuisance, direction)
                    migration.compare(changed, effect.nuisance, direction)
            log.add("yield", "shift", effect.nuisance, direction, value=plan.parametrisation.weight(terms).sum())
            for branch, values in listed.used.items():
                stored = whole.branch(branch).values
                log.add("shifted", effect.nuisance, value=np.count_nonzero(stored))
                log.add("moved", effect.nuisance, direction, value=np.count_nonzero(values.values != stored))
        _require_effect(effect, bodies, reach, bool(listed.used or moving & reach.branches))


def _after_cuts(plan: SamplePlan) -> Iterator[str]:
    """The expressions of the observables and the weights."""
    sample = plan.sample
    yield from (*plan.request.observed, *sample.scale_factors.values())
    yield from as_texts(sample.weight or ())
    yield from (sample.eft.terms or {}).values() if sample.eft else ()


def _listed(nominal: Frame, effect: Effect, direction: str, bodies: Sequence[Body]) -> Replaced:
    """The chunk with the branches that a shift lists replaced."""
    replacements = {}
    for branch, sides in (effect.systematic.shift or {}).items():
        key = ("systematics", effect.name, "shift", branch)
        if branch not in nominal.branches.names:
            hint = suggest(branch, nominal.branches.names)
            raise InputError(f"{nominal.branches.path} has no branch '{branch}' to shift.{hint}", key)
        given, strength = side(sides, direction, effect.strength)
        azimuth = canonical_field(branch) == "phi" or any(body.fields.get("phi") == branch for body in bodies)
        replacements[branch] = partial(_shift, nominal, branch, getattr(sides, given), strength, azimuth, (*key, given))
    return Replaced(nominal.branches, replacements)


def _shift(nominal: Frame, branch: str, text: str, strength: float, azimuth: bool, key: Key) -> Column:
    stored = nominal.branch(branch)
    try:
        with blamed(key):
            old, new = align([stored, nominal.finite(text, column(nominal.value(text)))])
    except NoEvents:
        return stored
    if old.lists is not stored.lists:
        raise InputError(f"`{text}` has a value per object, but '{branch}' has one per event.", key)
    if strength == 1:
        return derived(new.values, [old, new])
    step = new.reals - old.reals
    # An angle that is wrapped into its range jumps by 2 pi, which is no part of the step.
    if azimuth or re.search(r"\b(pi|Pi|delta_phi|atan2)\b", text):
        step = np.where(np.abs(np.abs(step) - 2 * np.pi) < np.pi, step - np.sign(step) * 2 * np.pi, step)
    return derived(old.reals + strength * step, [old, new])


def _require_effect(effect: Effect, bodies: Sequence[Body], reach: Reach, read: bool) -> None:
    shifted, key = list(effect.systematic.shift or ()), ("systematics", effect.name, "shift")
    for branch in shifted:
        if branch not in reach.branches and (instead := _used_instead(branch, shifted, bodies, reach)):
            message = f"The analysis does not read '{branch}', but {instead}, which this leaves as it is. Shift that."
            raise InputError(message, (*key, branch))
    if not read:
        raise InputError(
            f"No cut, weight or observable depends on {', '.join(shifted)}, so this varies nothing. Shift a branch "
            "that is used, list the samples that use it under `samples`, or remove this systematic.",
            key,
        )


def _used_instead(branch: str, shifted: Sequence[str], bodies: Sequence[Body], reach: Reach) -> str | None:
    """The momentum that is read in place of a shifted branch, as `Jet_pt_nom` is in place of `Jet_pt`."""
    stored = [body for body in bodies if body.owner is None and body.touched([branch], ("pt", "px", "py"))]
    siblings = {each for body in stored for read in body.branches.values() for each in read}
    for body in bodies:
        related = body.touched(siblings) or body.touched(shifted, ("mass", "energy"))
        if body.owner in reach.declared and related and not body.moves(shifted):
            return f"`{body.fields.get('pt') or body.fields['px']}` for the momentum of '{body.owner}'"
    variants = sorted(each for each in reach.branches if stored and each.startswith(f"{branch}_"))
    return f"'{variants[0]}'" if variants and set(variants).isdisjoint(shifted) else None


def require_change(fileset: FileSet, effect: Effect) -> None:
    """A shift with a condition, as on the flavour, may well change nothing in a sample."""
    texts = [text for sides in (effect.systematic.shift or {}).values() for text in (sides.up, sides.down) if text]
    name, key = effect.nuisance, ("systematics", effect.name, "shift")
    if fileset.total("shifted", name) < _ENOUGH or not all(map(is_unconditional, texts)):
        return
    if not any(fileset.total("moved", name, way) for way in DIRECTIONS):
        raise InputError(
            f"In '{fileset.plan.name}' the shifted values that are used equal the nominal ones, so this varies "
            "nothing. Correct it, or list the samples that it applies to under `samples`.",
            key,
        )
    if not fileset.total("felt", name) and fileset.selected >= _ENOUGH:
        raise InputError(
            f"In '{fileset.plan.name}' this changes nothing that a cut, weight or observable uses. Objects that are "
            "only counted need a cut, such as `where: pt > 30`, above the threshold at which they were stored. "
            "Otherwise remove this systematic, or list the samples that it applies to under `samples`.",
            key,
        )
