"""A run's results, yields and impacts as LaTeX tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hepuq.core import InputError
from hepuq.export._likelihood import inference_options, templates_of
from hepuq.export._names import Identifiers
from hepuq.export._tex import number, tabular, tex, with_error
from hepuq.frequentist import RegionYields, constraints, diagnose, region_yields
from hepuq.inference import problems
from hepuq.plots import Naming, decimals, percent
from hepuq.results import DiagnosticsRecord, IntervalRecord, LimitRecord, RunRecord, SignificanceRecord, matching
from hepuq.templates import FitTemplates

Table = tuple[str, str]
"""The name of a file, and its text."""

MOST_IMPACTS = 20
_NOT_VALID = "not valid"


def export_latex(run: RunRecord, path: Path, observable: str | None) -> list[Path]:
    fitted, naming, names = templates_of(run, observable), Naming.of(run.config), Identifiers()
    if not fitted:
        raise InputError("The run fitted nothing, so it has no tables. Add `inference` to its config.")
    chosen = {"observable": observable} if observable else {}
    tables = [*_intervals(matching(run.intervals, method="feldman_cousins", **chosen), naming)]
    tables += _limits(matching(run.limits, **chosen), naming)
    tables += _significances(matching(run.significances, **chosen), naming)
    tables += (table for templates in fitted for table in _yields(run, templates, naming))
    tables += (table for fit in matching(run.diagnostics, valid=True, **chosen) for table in _impacts(fit, naming))
    path.mkdir(parents=True, exist_ok=True)
    written = [path / f"{names(name, place)}.tex" for place, (name, _) in enumerate(tables)]
    for file, (_, text) in zip(written, tables, strict=True):
        file.write_text(text, encoding="ascii")
    return written


def _subject(row: IntervalRecord | LimitRecord | SignificanceRecord, naming: Naming) -> list[str]:
    return [tex(naming.axis(str(row.parameter))), tex(naming.observable(str(row.observable))), str(row.data)]


def _intervals(rows: Sequence[IntervalRecord], naming: Naming) -> Iterator[Table]:
    levels, lines = sorted({row.cl for row in rows}), []
    modelled = any(row.terms == "linear" or row.others == "profiled" for row in rows)
    for first in matching(rows, cl=levels[0]) if rows else ():
        own = matching(
            rows, **{key: getattr(first, key) for key in ("observable", "parameter", "data", "terms", "others")}
        )
        model = ("linear" if first.terms == "linear" else "all terms") + ", profiled" * (first.others == "profiled")
        best = naming.best_fit(first.parameter, first.best_fit or 0.0, first.segments)
        best = f"${best.removesuffix(naming.unit(first.parameter))}$" if first.valid else "--"
        lines.append([*_subject(first, naming), *[model] * modelled, best, *(_interval(row, naming) for row in own)])
    header = ["Parameter", "Observable", "Data", *["Model"] * modelled, "Best fit"]
    header += [tex(f"{percent(level)} CL") for level in levels]
    if lines:
        yield "results", tabular("Feldman-Cousins intervals.", header, lines, names=3 + modelled)


def _interval(row: IntervalRecord, naming: Naming) -> str:
    text = naming.interval(row.parameter, row.segments).removesuffix(naming.unit(row.parameter))
    return _NOT_VALID if not row.valid else f"${text}$".replace("∪", r"\cup") if "[" in text else text


def _answers(rows: Sequence[LimitRecord] | Sequence[SignificanceRecord]) -> list[int]:
    """The first row with some labels is the answer."""
    labels = [(row.observable, row.parameter, row.others, row.data, getattr(row, "cl", None)) for row in rows]
    return [labels.index(each) for each in dict.fromkeys(labels)]


def _limits(rows: Sequence[LimitRecord], naming: Naming) -> Iterator[Table]:
    lines = []
    for row in (rows[place] for place in _answers(rows)):
        values = naming.scale(row.parameter) * np.array([row.observed, *row.expected])
        cells = [number(value, decimals(abs(values[3]))) if row.valid else _NOT_VALID for value in values]
        lines.append([*_subject(row, naming), row.method, tex(percent(row.cl)), *cells])
    bands = [r"$-2\sigma$", r"$-1\sigma$", "Median", r"$+1\sigma$", r"$+2\sigma$"]
    header = ["Parameter", "Observable", "Data", "Method", "CL", "Limit", *bands]
    if lines:  # a column for each limit, since a row would be wider than a page
        first, *others = zip(header, *lines, strict=True)
        yield "limits", tabular("CLs upper limits, and those expected without signal.", first, others[:5], others[5:])


def _significances(rows: Sequence[SignificanceRecord], naming: Naming) -> Iterator[Table]:
    lines = []
    for row in (rows[place] for place in _answers(rows)):
        pairs = zip((row.significance, row.expected), row.at_least, strict=True)
        cells = [r"$\geq$ " * bound + number(value, 2) if row.valid else _NOT_VALID for value, bound in pairs]
        lines.append([*_subject(row, naming), row.method, *cells])
    header = ["Parameter", "Observable", "Data", "Method", r"Significance [$\sigma$]", r"Expected [$\sigma$]"]
    if lines:
        yield "significances", tabular("Tests of a parameter of zero.", header, lines, names=4)


def _yields(run: RunRecord, templates: FitTemplates, naming: Naming) -> Iterator[Table]:
    problem = next(problems(inference_options(run), [templates], run.seed))
    problem = replace(problem, flat_asymmetry=run.format_version == 1)
    model, counts = problem.model, [channel.observed for channel in templates.channels]
    widths = np.nan_to_num(constraints(model, problem.datasets["expected"])[1])
    fits = {"prefit": ("at the nominal parameters", model.initial, np.diag(widths**2))}
    if "observed" in problem.datasets and (fitted := diagnose(model, problem.datasets["observed"])).best.valid:
        fits["postfit"] = ("after the fit of the first parameter to the data", fitted.best.values, fitted.covariance)
    data = ["Data", *("blind" if n is None else f"${n.sum():.0f}$" for n in counts)]
    for stage, (words, values, covariance) in fits.items():
        regions = region_yields(problem.likelihood, values, covariance)
        processes = dict.fromkeys(name for each in regions.values() for name in each.processes)
        yield (
            f"yields {stage} {templates.observable}",
            tabular(
                f"Events {words}. Only the total's error holds that from the size of the simulation.",
                ["Process", *(tex(naming.label(region)) for region in regions)],
                ([tex(naming.process(name)), *(_cell(each, name) for each in regions.values())] for name in processes),
                [["Total", *(with_error(*each.total) for each in regions.values())]],
                [data] * any(sample.data for sample in run.config.samples.values()),
            ),
        )


def _cell(yields: RegionYields, process: str) -> str:
    return with_error(*yields.processes[process]) if process in yields.processes else "--"


def _impacts(fit: DiagnosticsRecord, naming: Naming) -> Iterator[Table]:
    parameter, parts = str(fit.parameter), fit.breakdown
    scale, axis = naming.scale(parameter), tex(naming.axis(parameter))
    digits, subject = decimals(scale * max(parts.total), 2) + 1, f"{fit.observable} {parameter}"

    def pair(up: float, down: float) -> str:
        return f"${scale * up:+z.{digits}f}$ / ${scale * down:+z.{digits}f}$" if np.isfinite([down, up]).all() else "--"

    def share(label: str, errors: tuple[float, float]) -> list[str]:
        down, up = np.where(parts.at_bound, np.nan, errors) * scale
        return [label, number(-down, digits), number(up, digits)]

    if parts.valid:
        groups = [share(rf"\quad {tex(naming.label(group))}", errors) for group, errors in parts.groups.items()]
        main = [share("Statistical", parts.statistical), share("Systematic", parts.systematic), *groups]
        remark = f"The 68% errors from the likelihood of the {fit.data} data. A side that a bound cuts short is a dash."
        header = [f"Uncertainty on {axis}", "Down", "Up"]
        yield f"uncertainties {subject}", tabular(remark, header, main, [share("Total", parts.total)])
    estimates, lines = {estimate.name: estimate for estimate in fit.estimates}, []
    for impact in sorted(fit.impacts, key=lambda each: -np.nan_to_num(np.abs(each.postfit)).max())[:MOST_IMPACTS]:
        own = estimates[impact.name]
        fitted = with_error(own.pull, own.constraint) if np.isfinite(own.pull) else with_error(own.value, own.error)
        lines.append([tex(naming.nuisance(impact.name)), fitted, pair(*impact.prefit), pair(*impact.postfit)])
    if lines:
        at = "" if fit.asimov_at is None else f", made at {fit.asimov_at:g}"
        remark = f"How far the parameter moves with each nuisance up / down, for the {fit.data} data{at}."
        header = ["Nuisance", "Pull, or value", f"Pre-fit impact on {axis}", "Post-fit impact"]
        yield f"impacts {subject}", tabular(remark, header, lines)
