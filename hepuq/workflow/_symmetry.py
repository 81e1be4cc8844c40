"""Checking on the events what the observables assume: their parity, an invariant selection, a symmetric simulation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hepuq.core import InputError
from hepuq.events import (
    EventSample,
    Image,
    Mismatch,
    Recipe,
    Request,
    SelectedEvents,
    equal_but_for_rounding,
    first_events,
    mismatch,
    per_event,
    reversing,
    stored_in_selection,
)
from hepuq.models import IMPOSED
from hepuq.symmetry import Map, check_symmetry, even_p_value
from hepuq.workflow._cache import Cache
from hepuq.workflow._run import Run
from hepuq.workflow._scoring import Scores

MAPS: dict[Map, str] = {"cp": "CP", "mirror": "the mirror"}
MAX_EVENTS = 250_000
NOT_EVEN = 1e-6  # a quantity that tells the sign of an odd one with a smaller p-value than this is not even
# Unmatched weight, over the root of the yield. Half of it is a false excess, which is then 0.3 of the statistical
# error even if all of it lands in the outermost default bins, with 1/64 of the events.
TOLERATED = 0.075
SURELY_SEEN = 25  # simulated events


@dataclass
class SymmetryChecks:
    """What was tested, and what follows for each odd observable."""

    odd_under: dict[str, list[str]] = field(default_factory=dict)
    selection: list[dict[str, Any]] = field(default_factory=list)
    simulation: list[dict[str, Any]] = field(default_factory=list)
    broken: dict[str, dict[str, str]] = field(default_factory=dict)
    """By observable and region, why no symmetry may be imposed there."""

    def broken_in(self, region: str) -> dict[str, str]:
        return {name: causes[region] for name, causes in self.broken.items() if region in causes}


def check_parities(run: Run, events: SelectedEvents) -> dict[str, list[Image]]:
    """For each expression that is declared odd, the images in which it changes sign. A wrong parity is refused."""
    found = {}
    for name, observable in run.config.observables.items():
        if (text := observable.expression) is None or observable.parity not in ("odd", "even"):
            continue
        key = ("observables", name, "parity")
        if observable.parity == "even":
            right = any(_transforms(events, text, map, 1) for map in MAPS)
        else:
            sample = max(events.simulation or events.data, key=lambda sample: len(sample.nominal))
            probe = partial(_reversing, _recipe(run, sample), text)
            found_images, stored = run.cache.json("parity", [sample.key, text], probe)
            found[name] = [Image(image["map"], tuple(image["negated"])) for image in found_images]
            found[name] = [i for i in found[name] if i.negated or not i.map or _transforms(events, text, i.map, -1)]
            right = bool(found[name] or stored)
            _require_both_signs(events, text, key)
        if not right:
            raise InputError(
                f"This is declared {observable.parity}, but on the events it is {observable.parity} under neither CP "
                "nor the mirror. Correct the expression, or remove `parity`.",
                key,
            )
    return found


def symmetry_checks(
    run: Run, events: SelectedEvents, scores: Scores, odd: Mapping[str, list[Image]], cuts: Sequence[str]
) -> SymmetryChecks | None:
    """Find where the events bear out a symmetry of each odd observable.

    `odd` has the images in which each changes sign, where they are known. `cuts` are the observables that are cuts.
    """
    observables = run.config.observables
    learnt = [name for name, observable in observables.items() if name in odd and observable.learnt]
    if not odd:
        return None
    tasks = [(run.cache, events, name, map) for name in learnt for map in MAPS if events.simulation]
    checks = SymmetryChecks(simulation=list(run.executor.map(_simulation, tasks, label="Checking the symmetry")))
    for name, known in odd.items():
        maps: Sequence[Map | None] = tuple(MAPS) if run.config.objects else (None,)
        if name in learnt:
            known = [Image(map if run.config.objects else None) for map in _imposed(run, name)]
        negated = _not_even(run, events, scores, name)
        tried = [Image(i.map, tuple(sorted({*i.negated, *negated}))) for i in known or map(Image, maps)]
        checks.odd_under[name] = list(_imposed(run, name) if name in learnt else {i.map: 0 for i in known if i.map})
        causes: list[list[Any]] = []
        for image in dict.fromkeys(tried):
            everywhere = _asymmetric_inputs(checks, name, image) or _uneven_cut(run, events, scores, name, image, cuts)
            found = _mismatches(run, events, image)
            checks.selection += [
                {"observable": name, "sample": s, **asdict(image), "events": m.events, "changed": m.changed}
                | {"invariant": not m.changed}
                for s, m in found.items()
                if not run.config.samples[s].is_collisions
            ]
            causes.append(
                [everywhere or _unequal(events, found, image, region) for region in range(len(events.regions))]
            )
        checks.broken[name] = {}
        for region, *by_image in zip(events.regions, *causes, strict=True):
            if all(by_image):
                checks.broken[name][region] = by_image[0].text
                if refusal := next((cause.refusal for cause in by_image if cause.refusal), None):
                    raise refusal
    return checks


@dataclass(frozen=True)
class _Cause:
    """Why a symmetry does not hold. With a `refusal`, templates that are used as they are do not help either."""

    text: str
    refusal: InputError | None = None


def _recipe(run: Run, sample: EventSample) -> Recipe:
    return Recipe.of(run.config, sample.name, Request(), unblind=run.unblind)


def _imposed(run: Run, name: str) -> list[Map]:
    return [map for map in MAPS if map in IMPOSED[run.config.observables[name].symmetry]]


def _under(image: Image) -> str:
    signs = [f"a change of sign of {', '.join(image.negated)}"] * bool(image.negated)
    return " with ".join([MAPS[image.map], *signs] if image.map else signs)


def _reversing(recipe: Recipe, text: str) -> tuple[list[Image], list[str]]:
    with first_events(recipe) as frame:
        return ([], []) if frame is None else reversing(frame, recipe, text)


def _transforms(events: SelectedEvents, text: str, map: Map, sign: int) -> bool:
    ours, theirs = [np.empty(0)], [np.empty(0)]
    for sample in (sample for sample in events.simulation if map in sample.images):
        image = sample.images[map]
        _, own, other = np.intersect1d(sample.nominal["entry"], image["entry"], return_indices=True)
        ours.append(sample.nominal[f"value/{text}"][own])
        theirs.append(image[f"value/{text}"][other])
    return equal_but_for_rounding(np.concatenate(theirs), sign * np.concatenate(ours))


def _require_both_signs(events: SelectedEvents, text: str, key: tuple[str, ...]) -> None:
    """No detector and no coupling gives nine in ten events the same sign."""
    values = np.concatenate([s.nominal[f"value/{text}"] for s in events.simulation or events.data])
    fewer, more = sorted((np.sum(values > 0), np.sum(values < 0)))
    if more > 9 * fewer + 30:
        where = "simulated" if events.simulation else "collision"
        raise InputError(
            f"This is declared odd, but it has the same sign in {more / (more + fewer):.0%} of the selected {where} "
            "events, and an odd quantity has each sign equally often. Remove `parity`, or correct the expression or "
            "the cut on it.",
            key,
        )


def _not_even(run: Run, events: SelectedEvents, scores: Scores, name: str) -> list[str]:
    """The stored branches in cuts and scale factors that know the sign of an observable in the simulation."""
    inputs = [[s.key for s in events.samples.values()], [scores.table(name, s).folder.name for s in events.samples]]
    return run.cache.json("signs", inputs, partial(_knowing, run, events, scores, name))


def _knowing(run: Run, events: SelectedEvents, scores: Scores, name: str) -> list[str]:
    stored: set[str] = set()
    found: set[str] = set()
    for sample in sorted(events.samples.values(), key=lambda sample: not run.config.samples[sample.name].is_collisions):
        with first_events(recipe := _recipe(run, sample)) as frame:
            if frame is None:
                continue
            stored |= set(stored_in_selection(frame, recipe))
            if recipe.sample.is_collisions:
                continue
            probed = sample.nominal["entry"] < frame.size
            entries, weights = sample.nominal["entry"][probed], sample.nominal["terms"][probed, 0]
            for branch in (branch for branch in stored - found if branch in frame.branches.names):
                quantity = per_event(frame, branch)[entries]
                if even_p_value(quantity, scores.column(name, sample.name)[probed], weights) < NOT_EVEN:
                    found.add(branch)
    return sorted(found)


def _mismatches(run: Run, events: SelectedEvents, image: Image) -> dict[str, Mismatch]:
    """By sample. Those of collision data are not stored, since they count blind events."""
    samples = list(events.samples.values()) if image.map or image.negated else []
    tasks = [(run.cache, sample.key, _recipe(run, sample), image) for sample in samples]
    found = zip(samples, run.executor.map(_mismatch, tasks), strict=True)
    return {sample.name: Mismatch(**result) for sample, result in found if result}


def _mismatch(task: tuple[Cache, str, Recipe, Image]) -> dict[str, Any] | None:
    cache, key, recipe, image = task

    def compute() -> dict[str, Any] | None:
        with first_events(recipe) as frame:
            return None if frame is None else asdict(mismatch(frame, recipe, image))

    return compute() if recipe.sample.is_collisions else cache.json("images", [key, image], compute)


def _unequal(events: SelectedEvents, found: Mapping[str, Mismatch], image: Image, region: int) -> _Cause | None:
    """Whether the cuts and weights of one region could give an asymmetry that the data would feel."""
    weights = {s.name: s.nominal["terms"][s.nominal["region"] == region, 0] for s in events.simulation or events.data}
    unmatched = {name: found[name].weight[region] * np.abs(w).sum() for name, w in weights.items() if name in found}
    every = np.concatenate(list(weights.values()))
    total = max(float(every.sum()), 0.0)
    fractions = {s.name: found[s.name].weight[region] for s in events.data if s.name in found}
    simulated, in_data = sum(unmatched.values()), total * max(fractions.values(), default=0.0)
    if max(simulated, in_data) <= TOLERATED * np.sqrt(total):
        return None
    sample = max(unmatched, key=unmatched.__getitem__) if simulated else max(fractions, key=fractions.__getitem__)
    text = f"the cuts or weights of '{sample}' are not invariant under {_under(image)}"
    if events.simulation and (simulated > in_data / 10 or in_data < 2 * SURELY_SEEN * (every @ every) / total):
        return _Cause(text)
    sample = max(fractions, key=fractions.__getitem__)
    message = (
        f"The cuts on this collision data are not invariant under {_under(image)}, and no simulation shows what "
        "asymmetry that fakes. Make them symmetric, apply them to the simulation too, or remove `parity`."
    )
    return _Cause(text, InputError(message, ("samples", sample)))


def _uneven_cut(
    run: Run, events: SelectedEvents, scores: Scores, name: str, image: Image, cuts: Sequence[str]
) -> _Cause | None:
    """A cut on another observable keeps the symmetry only if that observable is even."""
    for cut in cuts:
        observable = run.config.observables[cut]
        if observable.expression is not None:
            even = image.map is None or _transforms(events, observable.expression, image.map, 1)
        else:
            even = image.map in _imposed(run, cut) if image.map else bool(_imposed(run, cut))
        if not even or any(_tell_signs(events, scores, cut, name)):
            return _Cause(f"the cut on '{cut}' is not invariant under {_under(image) or 'the symmetry'}")
    return None


def _tell_signs(events: SelectedEvents, scores: Scores, cut: str, name: str) -> Iterator[bool]:
    for sample in events.simulation:
        quantity, odd = (scores.column(each, sample.name)[:MAX_EVENTS] for each in (cut, name))
        yield even_p_value(quantity, odd, sample.nominal["terms"][:MAX_EVENTS, 0]) < NOT_EVEN


def _asymmetric_inputs(checks: SymmetryChecks, name: str, image: Image) -> _Cause | None:
    tests = [t for t in checks.simulation if t["observable"] == name and t["map"] in checks.odd_under[name]]
    tests = [test for test in tests if image.map in (None, test["map"])]
    if not tests or any(test["symmetric"] for test in tests):
        return None
    return _Cause(
        f"the simulation is not symmetric under {MAPS[tests[0]['map']]}: {tests[0]['worst']} differs by "
        f"{abs(tests[0]['significance']):.1f} standard errors"
    )


def _simulation(task: tuple[Cache, SelectedEvents, str, Map]) -> dict[str, Any]:
    cache, events, name, map = task
    inputs = [[s.key for s in events.simulation], name, map]
    return cache.json("symmetry", inputs, partial(_tested, events, name, map))


def _tested(events: SelectedEvents, name: str, map: Map) -> dict[str, Any]:
    step = -(-sum(len(sample.nominal) for sample in events.simulation) // MAX_EVENTS)
    x = np.concatenate([sample.nominal[f"inputs/{name}"][::step] for sample in events.simulation])
    weights = np.concatenate([sample.nominal["terms"][::step, 0] for sample in events.simulation])
    test = check_symmetry(x, events.layouts[name], map, weights)
    return {"observable": name, **asdict(test), "symmetric": test.symmetric}
