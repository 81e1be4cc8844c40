"""`hepuq fit`: the questions that can be put to a HistFactory workspace."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hepuq._version import __version__
from hepuq.core import Executor, InputError, collected_warnings, jsonable, warn, write_json
from hepuq.frequentist import (
    MANY_EVENTS,
    POOR_FIT,
    Covers,
    Diagnostics,
    Limit,
    Scan,
    Significance,
    Workspace,
    breakdown,
    check_cl,
    chi_squared,
    coverage_study,
    diagnose,
    discovery_significance,
    feldman_cousins,
    feldman_cousins_covers,
    fit,
    goodness_of_fit,
    hypothesis_test,
    impacts,
    poor_fit,
    read_workspace,
    upper_limit,
    wilks_covers,
    with_room,
)
from hepuq.inference import (
    Record,
    Region,
    Term,
    correlation,
    coverage_records,
    interval_records,
    judged,
    matching,
    scan_record,
    verdict_records,
    yields,
)
from hepuq.workflow._cluster import opened_executor
from hepuq.workflow._folder import claimed, published

FORMAT_VERSION = 2
TOYS = 10_000
SCAN_POINTS = 61


@dataclass(frozen=True)
class Questions:
    """The options of `hepuq fit`, whose help says what each means."""

    poi: str | None = None
    asimov: float | None = None
    at: float | None = None
    scan: bool = False
    feldman_cousins: bool = False
    coverage: bool = False
    limit: bool = False
    significance: bool = False
    goodness_of_fit: bool = False
    impacts: bool = False
    posterior: bool = False
    cls: tuple[float, ...] = (0.6827, 0.95)
    toys: int | None = None
    trials: int = 1000
    draws: int = 500
    seed: int = 1

    def __post_init__(self) -> None:
        for cl in self.cls:
            check_cl(cl)
        draws = (
            self.at is not None,
            self.scan,
            self.feldman_cousins,
            self.limit,
            self.significance,
            self.goodness_of_fit,
        )
        if self.toys is not None and not any(draws):
            raise InputError(
                "--toys needs one of --at, --scan, --feldman-cousins, --limit, --significance, --goodness-of-fit."
            )


def fit_workspace(
    source: Mapping[str, Any], questions: Questions, output: Path | None, workers: int | None, scheduler: str | None
) -> Record:
    """Answer the questions, and write fit.json, fit.html and plots/ if there is an `output` folder.

    `source` holds the arguments of `read_workspace`.
    """
    with collected_warnings() as messages, ExitStack() as stack:
        workspace = read_workspace(**source, poi=questions.poi)
        if output:
            stack.enter_context(claimed(output))
        executor = stack.enter_context(opened_executor(workers, scheduler))
        answers = _Fitter.of(workspace, questions, executor).answers(details=output is not None)
        heading = {"format_version": FORMAT_VERSION, "hepuq": __version__, "workspace": source, "options": questions}
        results = judged(jsonable({**heading, **answers, "warnings": messages}))
        if output:
            _publish(results, output, executor)
    warn(*messages)
    return results


def _publish(results: Record, output: Path, executor: Executor) -> None:
    # Loading matplotlib takes longer than most fits.
    from hepuq.report import workspace_sections, write_page

    with published(output, "fit") as staging:
        write_json(staging / "fit.json", results)
        write_page(
            staging / "fit.html",
            f"Fit of {Path(results['workspace']['source']).name}",
            workspace_sections(results),
            executor,
        )


@dataclass(frozen=True)
class _Fitter:
    workspace: Workspace
    asked: Questions
    executor: Executor

    @classmethod
    def of(cls, workspace: Workspace, asked: Questions, executor: Executor) -> "_Fitter":
        model = workspace.model
        if asked.asimov is not None:
            values = fit(model, workspace.data, fixed={_poi(workspace): asked.asimov}).values
            workspace = replace(workspace, data=model.asimov(values))
        return cls(workspace, asked, executor)

    @property
    def problem(self) -> tuple[Any, Any, str]:
        """The model, the data and the parameter of interest."""
        return self.workspace.model, self.workspace.data, _poi(self.workspace)

    @property
    def drawing(self) -> dict[str, Any]:
        return {"seed": self.asked.seed, "executor": self.executor}

    def answers(self, details: bool) -> Record:
        asked, workspace = self.asked, self.workspace
        diagnostics = diagnose(workspace.model, workspace.data)
        best = diagnostics.best
        found: Record = {
            "poi": workspace.poi,
            "data": "observed" if asked.asimov is None else "asimov",
            "best_fit": dict(zip(best.names, best.values, strict=True)),
            "twice_nll": best.twice_nll,
            "converged": best.valid,
            "estimates": diagnostics.estimates,
        }
        if asked.at is not None:
            test = self._test(asked.at)
            found |= test | {"converged": best.valid and test["converged"]}
        if asked.scan or asked.feldman_cousins:
            found |= self._intervals()
        if asked.posterior:
            found["posterior"] = self._posterior()
            found["intervals"] = [*found.get("intervals", []), *found["posterior"].pop("intervals")]
        if asked.coverage:
            found |= self._coverage(diagnostics, found.get("intervals", []))
        if asked.limit:
            found["limits"] = self._by_method(upper_limit, cl=asked.cls[-1])
        if asked.significance:
            found["significances"] = self._by_method(discovery_significance)
        found |= self._goodness()
        if asked.impacts:
            found |= self._impacts(diagnostics)
        if asked.impacts or details:
            found["correlation"] = correlation(diagnostics, workspace.poi)
            found["channels"] = yields(workspace.model, workspace.data, diagnostics, list(_regions(workspace)))
        return found

    def _test(self, value: float) -> Record:
        model, data, poi = self.problem
        test = asdict(hypothesis_test(model, data, {poi: value}, toys=self.asked.toys or TOYS, **self.drawing))
        if test["failed_toys"]:
            warn(f"{test['failed_toys']} toys at {poi} = {value:g} failed. They count towards the p-value.")
        return {"at": value, "p_error": test.pop("error"), "converged": test.pop("valid"), **test}

    def _by_method(self, test: Callable[..., Limit | Significance], **options: float) -> list[Limit | Significance]:
        """The answer comes first. With --toys both methods are given, and toys lead where events are few."""
        counts = [0, self.asked.toys] if self.asked.toys else [None]
        rows = [test(*self.problem, toys=n, **options, **self.drawing) for n in counts]
        return rows[::-1] if rows[0].effective_events < MANY_EVENTS else rows

    def _goodness(self) -> Record:
        """The test if it was asked for, or if it rejects the model."""
        problem, test = (self.workspace.model, self.workspace.data), None
        if self.asked.goodness_of_fit:
            test = goodness_of_fit(*problem, toys=self.asked.toys or TOYS, **self.drawing)
        if self.asked.asimov is None and (test is None or test.toys * POOR_FIT < 2):
            test = poor_fit(*problem, **self.drawing) or test
        return {"goodness_of_fit": test} if test else {}

    def _intervals(self) -> Record:
        """Wilks' intervals are the answer of --scan only where his theorem applies."""
        scan = Scan(*self.problem)
        if (asymptotic := scan.asymptotic) and not self.asked.feldman_cousins:
            return self._scan(scan)
        found = self._feldman_cousins()
        for row in matching(found["intervals"], method="wilks"):
            row["valid"] &= asymptotic
        return found

    def _scan(self, scan: Scan) -> Record:
        intervals = [{"method": "wilks", **asdict(scan.wilks(cl))} for cl in self.asked.cls]
        ends = np.ravel(scan.below(1.9 * chi_squared(self.asked.cls[-1])))
        curve = scan.at(np.linspace(ends[0], ends[-1], SCAN_POINTS))
        return {
            "intervals": intervals,
            "scan": {"cls": self.asked.cls, "curve": {"values": curve.values, "t": curve.t}},
        }

    def _feldman_cousins(self) -> Record:
        result = feldman_cousins(*self.problem, cls=self.asked.cls, toys=self.asked.toys, **self.drawing)
        return {
            "intervals": interval_records(result, self.problem[2], {}),
            "scan": scan_record(result, *self.problem, {}),
        }

    def _posterior(self) -> Record:
        from hepuq.workflow._bayes.records import workspace_posterior

        problem = with_room(*self.problem), *self.problem[1:]
        return workspace_posterior(*problem, cls=self.asked.cls, draws=self.asked.draws, **self.drawing)

    def _coverage(self, diagnostics: Diagnostics, intervals: Sequence[Record]) -> Record:
        """At five values across the intervals. A free factor has no nominal value, so it takes its best fit."""
        model, poi = with_room(*self.problem), self.problem[2]
        segments = [segment for row in intervals for segment in row["segments"]]
        ends = np.ravel(segments or Scan(*self.problem).wilks(0.95).segments)
        digits = 2 - int(np.floor(np.log10(np.ptp(ends) or 1.0)))
        rounded = np.linspace(ends.min(), ends.max(), 5).round(digits)
        values = np.unique(np.clip(rounded, *model.limits[model.index(poi)])).tolist()
        for estimate in (e for e in diagnostics.estimates if np.isnan(e.pull)):
            model = model.with_parameter(estimate.name, initial=estimate.value)
        methods: dict[str, Covers] = {"feldman_cousins": feldman_cousins_covers, "wilks": wilks_covers}
        if self.asked.posterior:
            from hepuq.bayes import credible_covers

            methods["bayesian"] = credible_covers
        options = {"methods": methods, "cls": self.asked.cls, "trials": self.asked.trials, **self.drawing}
        points = coverage_study(model, poi, values, **options)
        return {"coverage": coverage_records(points, {"source": "model"}), "verdicts": verdict_records(points, {})}

    def _impacts(self, diagnostics: Diagnostics) -> Record:
        constrained = [estimate.name for estimate in diagnostics.estimates if not np.isnan(estimate.pull)]
        per_bin = [name for name in constrained if name.endswith("]")]
        groups = {"per-bin nuisances": per_bin, "other nuisances": [n for n in constrained if n not in per_bin]}
        return {
            "impacts": impacts(*self.problem, diagnostics),
            "breakdown": breakdown(*self.problem, groups if all(groups.values()) else None),
        }


def _poi(workspace: Workspace) -> str:
    if workspace.poi is None:
        raise InputError(
            "No sample has the measurement's parameter of interest. A background-only workspace needs its signal added "
            "with --patch. To measure another parameter, choose it with --poi."
        )
    return workspace.poi


def _regions(workspace: Workspace) -> Iterator[Region]:
    for name, bins in workspace.channels.items():
        samples = enumerate(workspace.model.samples)
        yield Region(name, bins, tuple(Term(row, s.name) for row, s in samples if s.first_bin == bins.start))
