"""Checking on the events what the observables assume: their parity, an invariant selection, a symmetric simulation."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from hepuq._errors import InputError, warn
from hepuq.events._evaluate import names_in
from hepuq.models._architecture import IMPOSED
from hepuq.symmetry._layout import Map
from hepuq.symmetry._samples import check_symmetry
from hepuq.workflow._cache import Cache, source_digest
from hepuq.workflow._run import Run
from hepuq.workflow._selected import Events, Selected

MAPS: dict[Map, str] = {"cp": "CP", "mirror": "the mirror"}
MAX_EVENTS = 250_000
ROUNDING = 1e-3  # the fraction of events that may differ from their images by sitting exactly on a cut


def check_parities(run: Run, events: Events) -> dict[str, tuple[Map, ...]]:
    """For each expression with a declared parity, the maps under which it has that parity."""
    found = {}
    for name, observable in run.config.observables.items():
        if observable.expression is None or observable.parity not in ("odd", "even"):
            continue
        column = f"value/{observable.expression}"
        sign = -1 if observable.parity == "odd" else 1
        found[name] = tuple(map for map in MAPS if _transforms(events, column, map, sign))
        if found[name]:
            continue
        beyond_objects = {name.split(".")[0] for name in names_in(observable.expression)} - set(run.config.objects)
        if not (beyond_objects and all(_transforms(events, column, map, 1) for map in MAPS)):
            raise InputError(
                f"This is declared {observable.parity}, but on the simulated events it is {observable.parity} under "
                "neither CP nor the mirror. Correct the expression, or remove `parity`.",
                ("observables", name, "parity"),
            )
        warn(
            f"'{name}' is declared odd, but CP and the mirror leave it unchanged when they act on the declared "
            "objects. That is right only if it is read from other branches. Its histogram is tested instead."
        )
    return found


def _transforms(events: Events, column: str, map: Map, sign: int) -> bool:
    wrong = total = 0
    for sample in (sample for sample in events.simulation if map in sample.images):
        image = sample.images[map]
        _, ours, theirs = np.intersect1d(sample.nominal["entry"], image["entry"], return_indices=True)
        values, mapped = sample.nominal[column][ours], image[column][theirs]
        scale = np.abs(np.nan_to_num(values)).mean() if len(values) else 0
        wrong += int(np.sum(~np.isclose(mapped, sign * values, rtol=1e-4, atol=1e-5 * scale, equal_nan=True)))
        total += len(values)
    return wrong <= ROUNDING * total


def symmetry_checks(run: Run, events: Events, expressions: Mapping[str, tuple[Map, ...]]) -> dict[str, Any] | None:
    """The results for results.json. A failed check of a map that an observable relies on is a warning."""
    observables = run.config.observables
    relied = {name: tuple(m for m in MAPS if m in IMPOSED[o.symmetry]) for name, o in observables.items() if o.learn}
    relied |= {name: maps for name, maps in expressions.items() if observables[name].parity == "odd"}
    if not relied or not events.simulation:
        return None
    selection = [_selection(sample, map) for sample in events.simulation for map in MAPS if map in sample.images]
    for row in selection:
        if not row["invariant"] and any(row["map"] in maps for maps in relied.values()):
            warn(
                f"The selection is not invariant under {MAPS[row['map']]}: {row['changed']} of {row['events']} events "
                f"of '{row['sample']}' enter, leave or change region. That can fake an asymmetry. Cut on abs(eta), "
                "treat both charges alike, and mirror any veto in phi."
            )
    learnt = [name for name in relied if name in events.layouts]
    tasks = [(run.cache, events, name, map) for name in learnt for map in MAPS]
    simulation = list(run.executor.map(_simulation, tasks, label="Checking the symmetry of the simulation"))
    for name in learnt:
        _warn_of_asymmetry(name, relied[name], {row["map"]: row for row in simulation if row["observable"] == name})
    return {"odd_under": relied, "selection": selection, "simulation": simulation}


def _selection(sample: Selected, map: Map) -> dict[str, Any]:
    regions = np.full((2, sample.probed), -1)
    for region, table in zip(regions, (sample.nominal, sample.images[map]), strict=True):
        probed = table["entry"] < sample.probed
        region[table["entry"][probed]] = table["region"][probed]
    changed, selected = int(np.sum(regions[0] != regions[1])), int(np.sum(regions.max(axis=0) >= 0))
    invariant = changed <= 0.1 * ROUNDING * selected
    return {"sample": sample.name, "map": map, "events": selected, "changed": changed, "invariant": invariant}


def _simulation(task: tuple[Cache, Events, str, Map]) -> dict[str, Any]:
    cache, events, name, map = task
    inputs = [[s.key for s in events.simulation], name, map, source_digest("symmetry/_samples.py")]
    return cache.json("symmetry", inputs, partial(_tested, events, name, map))


def _tested(events: Events, name: str, map: Map) -> dict[str, Any]:
    step = -(-sum(len(sample.nominal) for sample in events.simulation) // MAX_EVENTS)
    x = np.concatenate([sample.nominal[f"inputs/{name}"][::step] for sample in events.simulation])
    weights = np.concatenate([sample.nominal["terms"][::step, 0] for sample in events.simulation])
    test = check_symmetry(x, events.layouts[name], map, weights)
    return {"observable": name, **asdict(test), "symmetric": test.symmetric}


def _warn_of_asymmetry(name: str, imposed: tuple[Map, ...], tests: Mapping[str, Mapping[str, Any]]) -> None:
    holding = [map for map in MAPS if tests[map]["symmetric"]]
    for map in (map for map in imposed if map not in holding):
        if not holding:
            remedy = "No map holds: find the distortion, or cover it with a nuisance for a detector asymmetry."
        elif holding[0] in imposed:
            remedy = f"It is also odd under {MAPS[holding[0]]}, which holds, so no asymmetry is faked. "
            remedy += f"`symmetry: {holding[0]}` imposes only that."
        else:
            remedy = f"The Standard Model then shows an asymmetry of its own. Use `symmetry: {holding[0]}` or `full`."
        warn(
            f"'{name}' imposes {MAPS[map]}, but the simulation is not symmetric under it: {tests[map]['worst']} "
            f"differs by {abs(tests[map]['significance']):.1f} standard errors. {remedy}"
        )
