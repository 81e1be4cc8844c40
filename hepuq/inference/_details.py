"""The diagnostics of one fit as JSON, for `hepuq fit` and `hepuq run` alike."""

from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from hepuq.frequentist import kept_monomials
from hepuq.inference._problem import Problem
from hepuq.parameters import Monomial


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
