"""The diagnostics of one fit as JSON, for `hepuq fit` and `hepuq run` alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from hepuq.frequentist import Data, Diagnostics, Floats, Model, constraints, kept_monomials, yield_errors
from hepuq.inference._problem import Problem
from hepuq.parameters import Monomial

MOST_CORRELATED = 15


class Term(NamedTuple):
    """What one of a model's samples stands for."""

    row: int
    process: str
    monomial: Monomial = ()


@dataclass(frozen=True)
class Region:
    """One channel's part of a model."""

    name: str
    bins: slice
    terms: tuple[Term, ...]


def regions(problem: Problem) -> tuple[Region, ...]:
    """The model of a run has a sample for each template that it keeps, channel by channel."""
    found, rows, start = [], count(), 0
    for channel in problem.binned.channels:
        kept = kept_monomials(channel, problem.couplings, problem.terms)
        terms = tuple(Term(next(rows), t.name, t.monomial) for t in channel.templates if t.monomial in kept)
        found.append(Region(channel.name, slice(start, start + len(channel.signs)), terms))
        start += len(channel.signs)
    return tuple(found)


def correlation(diagnostics: Diagnostics, parameter: str | None) -> dict[str, Any]:
    """The correlations among the parameter of interest and those that have the strongest ones."""
    names, matrix = [estimate.name for estimate in diagnostics.estimates], diagnostics.correlation
    strength = np.abs(np.nan_to_num(matrix - np.eye(len(names)))).max(axis=1, initial=0.0)
    strength[[name == parameter for name in names]] = np.inf
    kept = np.sort(np.argsort(-strength, kind="stable")[:MOST_CORRELATED])
    return {"names": [names[i] for i in kept], "matrix": matrix[np.ix_(kept, kept)]}


def yields(model: Model, data: Data, diagnostics: Diagnostics, channels: Sequence[Region]) -> list[dict[str, Any]]:
    """Each channel's counts by process, before and after the fit."""
    prior = np.nan_to_num(constraints(model, data)[1]) * model.free()
    stages = {
        "prefit": (model.initial, np.diag(prior**2)),
        "postfit": (diagnostics.best.values, diagnostics.covariance),
    }
    records: list[dict[str, Any]] = [{"name": region.name, "counts": data.counts[region.bins]} for region in channels]
    for stage, (values, covariance) in stages.items():
        counts, errors = model.expected_by_sample(values), yield_errors(model, values, covariance)
        for record, region in zip(records, channels, strict=True):
            stack: dict[str, Floats] = {}
            for term in region.terms:
                stack[term.process] = stack.get(term.process, 0.0) + counts[term.row, region.bins]
            record[stage] = {"processes": stack, "error": errors[region.bins]}
    return records
