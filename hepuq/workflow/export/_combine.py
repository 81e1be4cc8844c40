"""A run's likelihood as a datacard with shapes, for CMS's Combine tool.

Combine needs non-negative templates, and interference is signed. So a process that depends on the couplings appears
as its whole prediction at a few values of them, each multiplied by the polynomial that interpolates between those.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from hepuq._errors import warn
from hepuq.frequentist._specification import Floats, Rate, Shape
from hepuq.frequentist._templates import Monomial
from hepuq.workflow._files import atomic
from hepuq.workflow._fit.details import Region, Term
from hepuq.workflow.export._likelihood import Likelihood, likelihoods_at
from hepuq.workflow.export._names import Identifiers

# Words of the datacard's grammar, and names that Combine gives to objects of its own.
RESERVED = (
    "imax",
    "jmax",
    "kmax",
    "shapes",
    "bin",
    "observation",
    "process",
    "rate",
    "nuisance",
    "data_obs",
    "r",
    "MH",
)
_HALVINGS = 6
_RULE = "-" * 80


@dataclass(frozen=True)
class Column:
    """One process in one channel, under the datacard's names."""

    channel: str
    process: str
    nominal: Floats
    shapes: Mapping[str, tuple[Floats, Floats]]
    factors: Mapping[str, tuple[float, float]]
    formula: str
    """The `rateParam` formula and its arguments, if the process depends on the couplings."""


def export_combine(results: Mapping[str, Any], path: Path, observable: str | None) -> list[Path]:
    written = []
    for likelihood, card in likelihoods_at(results, path, ".txt", observable):
        shapes = card.with_name(f"{Identifiers()(card.stem)}_shapes.root")
        names = Identifiers(RESERVED)
        couplings = {name: names(name) for name in likelihood.ranges}
        observed = {names(region.name, "channel"): likelihood.data.counts[region.bins] for region in likelihood.regions}
        steps = {name: float(f"{np.abs(likelihood.ranges[name]).max() / 2:.1g}") for name in couplings}
        columns = [column for region in likelihood.regions for column in _columns(likelihood, region, steps, names)]
        with atomic(shapes) as partial, uproot.recreate(partial) as file:
            file.update({key: (counts, np.arange(len(counts) + 1.0)) for key, counts in _histograms(observed, columns)})
        lines = chain(
            _preamble(likelihood, list(couplings.values())),
            _tables(shapes.name, observed, columns),
            _parameters(likelihood, couplings, columns, names),
        )
        with atomic(card) as partial:
            partial.write_text("\n".join(lines) + "\n", encoding="ascii")
        written += [card, shapes]
    return written


def _columns(
    likelihood: Likelihood, region: Region, steps: Mapping[str, float], names: Identifiers
) -> Iterator[Column]:
    by_process = defaultdict(list)
    for term in region.terms:
        by_process[term.process].append(term)
    for process, terms in by_process.items():
        nominal, shapes, factors = _stacked(likelihood, terms)
        monomials = [term.monomial for term in terms]
        histograms = np.array([nominal, *chain(*shapes.values())])
        powers = _anchors(monomials, steps, histograms)
        _warn_of_clipping(powers @ histograms, process, region.name)
        weights = np.asarray(np.linalg.inv(powers), dtype=float)
        for i, (row, monomial) in enumerate(zip(powers, monomials, strict=True)):
            counts = np.maximum(row @ nominal, 0.0)
            if counts.any():
                yield Column(
                    names(region.name, "channel"),
                    names(" ".join([process, *_anchor_name(monomial)]), (process, monomial)),
                    counts,
                    {names(n): (_varied(row @ up), _varied(row @ down)) for n, (up, down) in shapes.items()},
                    {names(name): pair for name, pair in factors.items()},
                    _formula(weights[:, i], monomials, names) if any(monomials) else "",
                )


def _stacked(
    likelihood: Likelihood, terms: Sequence[Term]
) -> tuple[Floats, dict[str, tuple[Floats, Floats]], dict[str, tuple[float, float]]]:
    """One process as arrays (terms, bins): nominal, and up and down for each shape; then its normalisation factors."""
    samples = [likelihood.model.samples[term.row] for term in terms]
    nominal = np.array([sample.nominal for sample in samples], dtype=float)
    shapes: dict[str, tuple[Floats, Floats]] = defaultdict(lambda: (nominal.copy(), nominal.copy()))
    for i, sample in enumerate(samples):
        for shape in (modifier for modifier in sample.modifiers if isinstance(modifier, Shape)):
            shapes[shape.parameter][0][i], shapes[shape.parameter][1][i] = shape.up, shape.down
    return nominal, dict(shapes), {m.parameter: (m.up, m.down) for m in samples[0].modifiers if isinstance(m, Rate)}


def _anchors(monomials: Sequence[Monomial], steps: Mapping[str, float], histograms: Floats) -> Floats:
    """The value of each monomial (columns) at one point for each (rows): 0, +s for c, -s for c^2, (s, s') for c c'.

    The steps shrink until no histogram that is positive in the Standard Model turns negative at a point.
    """
    for halvings in range(_HALVINGS):
        points = [{c: (-1) ** (m.count(c) - 1) * steps[c] / 2**halvings for c in m} for m in monomials]
        powers = np.array([[np.prod([point.get(c, 0.0) for c in m]) for m in monomials] for point in points])
        predictions = powers @ histograms
        if not ((predictions < 0) & (predictions[:, :1] > 0)).any():
            break
    return powers


def _anchor_name(monomial: Monomial) -> list[str]:
    return [f"{name} {'minus' if monomial.count(name) > 1 else 'plus'}" for name in dict.fromkeys(monomial)]


def _formula(weights: Floats, monomials: Sequence[Monomial], names: Identifiers) -> str:
    used = [(w, m) for w, m in zip(weights, monomials, strict=True) if abs(w) > 1e-12 * np.abs(weights).max()]
    arguments = sorted({name for monomial in monomials for name in monomial})
    terms = ("*".join([f"{weight:+.12g}", *(f"@{arguments.index(c)}" for c in m)]) for weight, m in used)
    return f"({''.join(terms).lstrip('+')}) {','.join(map(names, arguments))}"


def _warn_of_clipping(predictions: Floats, process: str, region: str) -> None:
    if predictions.min() < 0:
        warn(
            f"'{process}' has negative bins in the region '{region}' (down to {predictions.min():.3g}, variations "
            "included). Combine allows none, so the datacard has 0 there and its likelihood differs from the run's. "
            "Merge bins or processes to avoid this."
        )


def _varied(counts: Floats) -> Floats:
    """Combine refuses a variation without any events."""
    return np.maximum(counts, 0.0 if (counts > 0).any() else 1e-9)


def _histograms(observed: Mapping[str, Floats], columns: Sequence[Column]) -> Iterator[tuple[str, Floats]]:
    for channel, counts in observed.items():
        yield f"{channel}/data_obs", counts
    for column in columns:
        key = f"{column.channel}/{column.process}"
        yield key, column.nominal
        for name, (up, down) in column.shapes.items():
            yield from ((f"{key}__{name}Up", up), (f"{key}__{name}Down", down))


def _preamble(likelihood: Likelihood, couplings: Sequence[str]) -> list[str]:
    held = ["r", *couplings[1:]]
    return [
        f"# Written by hepuq after Combine's manual; hepuq has not run Combine on it. The data are {likelihood.kind}.",
        "# The signal strength r must stay at 1. To scan a coupling:",
        f"#   combine -M MultiDimFit DATACARD --algo grid --points 61 --redefineSignalPOIs {couplings[0]} \\",
        f"#     --setParameters r=1 --freezeParameters {','.join(held)}",
    ]


def _tables(shapes: str, observed: Mapping[str, Floats], columns: Sequence[Column]) -> Iterator[str]:
    signals = list(dict.fromkeys(column.process for column in columns if column.formula))
    others = list(dict.fromkeys(column.process for column in columns if not column.formula))
    numbers = {process: i + 1 - len(signals) for i, process in enumerate(signals + others)}
    columns = sorted(columns, key=lambda column: (list(observed).index(column.channel), numbers[column.process]))
    shaped = list(dict.fromkeys(name for column in columns for name in column.shapes))
    scaled = list(dict.fromkeys(name for column in columns for name in column.factors))
    yield from (f"imax {len(observed)}", f"jmax {len(numbers) - 1}", f"kmax {len(shaped) + len(scaled)}", _RULE)
    yield from (f"shapes * * {shapes} $CHANNEL/$PROCESS $CHANNEL/$PROCESS__$SYSTEMATIC", _RULE)
    yield from _aligned([["bin", *observed], ["observation", *(f"{n.sum():.12g}" for n in observed.values())]])
    yield _RULE
    rows = [
        ["bin", "", *(column.channel for column in columns)],
        ["process", "", *(column.process for column in columns)],
        ["process", "", *(str(numbers[column.process]) for column in columns)],
        ["rate", "", *(f"{column.nominal.sum():.12g}" for column in columns)],
        *([name, "lnN", *(_log_normal(column.factors.get(name)) for column in columns)] for name in scaled),
        *([name, "shape", *("1" if name in column.shapes else "-" for column in columns)] for name in shaped),
    ]
    lines = _aligned(rows)
    yield from (*lines[:4], _RULE, *lines[4:])


def _parameters(
    likelihood: Likelihood, couplings: Mapping[str, str], columns: Sequence[Column], names: Identifiers
) -> Iterator[str]:
    for coupling, name in couplings.items():
        low, high = likelihood.ranges[coupling]
        yield f"{name} extArg {np.clip(0, low, high):.6g} [{low:.6g},{high:.6g}]"
    for column in (column for column in columns if column.formula):
        name = names(f"w {column.channel} {column.process}", "weight")
        yield f"{name} rateParam {column.channel} {column.process} {column.formula}"
    yield "# The simulation errors are among the shapes, so none are added. Mode 2 interpolates the counts directly."
    yield "* autoMCStats -1 0 2"


def _log_normal(factors: tuple[float, float] | None) -> str:
    return f"{factors[1]:.10g}/{factors[0]:.10g}" if factors else "-"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
