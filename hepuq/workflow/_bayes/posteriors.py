"""Credible intervals and their coverage, for the very likelihoods and pseudo-experiments of the inference stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hepuq.bayes import Posterior, Prior, credible_covers, posterior, require_sampler
from hepuq.config import Bayes, Config, CouplingPrior
from hepuq.core import InputError, collected_warnings, from_json, suggest, warn
from hepuq.frequentist import Data
from hepuq.inference import (
    TERMS,
    Problem,
    asymmetry_record,
    credible_intervals,
    measured_coverage,
    posterior_record,
    rests_on_noise,
)
from hepuq.results import Answers, AsymmetryRecord, PosteriorRecord
from hepuq.templates import FitTemplates
from hepuq.workflow._run import Run


@dataclass(frozen=True)
class Solved:
    answers: Answers
    records: list[PosteriorRecord]


def check(config: Config, options: Bayes) -> None:
    for name in (name for name in options.observables or () if name not in config.fitted):
        raise InputError(
            f"'{name}' is not a fitted observable.{suggest(name, config.fitted)}", ("bayes", "observables")
        )
    if (inference := config.inference) is None:
        if options.priors or not (options.efficiencies or options.graphs):
            raise InputError("A posterior needs a likelihood. Add an `inference` section.", ("bayes",))
        return
    for name, prior in options.priors.items():
        key = ("bayes", "priors", name)
        if name not in inference.parameters:
            raise InputError(f"'{name}' is not among inference.parameters.{suggest(name, inference.parameters)}", key)
        low, high = inference.bounds.get(name, (-np.inf, np.inf))
        if prior.range and not low <= prior.range[0] < prior.range[1] <= high:
            raise InputError(f"This reaches beyond inference.bounds, [{low:g}, {high:g}]. Narrow it.", (*key, "range"))
    if options.nuts != "none" and options.observables != []:
        require_sampler()


def posteriors(run: Run, options: Bayes, binned: Sequence[FitTemplates]) -> Iterator[Solved]:
    settings = [options.priors, options.nuts, options.chains, options.draws]
    for problems, headline in _problems(run.config, options, binned):
        first = problems[0]
        inputs = [run.config.seed, first.options, first.labels, first.binned, settings, headline]
        yield from_json(Solved, run.cache.json("bayes", inputs, partial(_solve, run, options, problems, headline)))


def asymmetries(config: Config, binned: Sequence[FitTemplates]) -> Iterator[AsymmetryRecord]:
    """Of each odd observable, in each dataset that inference may see."""
    for templates in binned:
        name = templates.observable
        # A control region may histogram another observable, whose signs are not this one's.
        signs = np.concatenate([c.signs * (config.observable_in(c.name, name) == name) for c in templates.channels])
        if config.inference and signs.any():
            problem = Problem(config.inference, templates, config.inference.parameters[0], TERMS[0], seed=config.seed)
            yield from (asymmetry_record(name, kind, data.counts, signs) for kind, data in problem.datasets.items())


def _problems(config: Config, options: Bayes, binned: Sequence[FitTemplates]) -> Iterator[tuple[list[Problem], bool]]:
    """The problems that share one posterior, and whether they are those of the headline."""
    if (inference := config.inference) is None:
        return
    if inference.joint and len(inference.parameters) > 2:
        warn("A joint posterior is on two couplings at most, so each credible interval has the other couplings at 0.")
    by_name = {histograms.observable: histograms for histograms in binned}
    for rank, name in enumerate(dict.fromkeys(config.fitted if options.observables is None else options.observables)):
        for terms in TERMS:
            alone = [Problem(inference, by_name[name], each, terms, seed=config.seed) for each in inference.parameters]
            groups = [[problem] for problem in alone]
            if inference.joint and len(alone) == 2:
                groups.append([replace(problem, others="profiled") for problem in alone])
            yield from ((group, rank == 0 and terms == "quadratic") for group in groups)


def _solve(run: Run, options: Bayes, problems: list[Problem], headline: bool) -> Solved:
    first, answers, records = problems[0], Answers(), []
    given = {name: options.priors.get(name, CouplingPrior()) for name in first.couplings}
    priors = {name: Prior(prior.mean, prior.std or np.inf, prior.range) for name, prior in given.items()}
    observable, laplace_fails = first.binned.observable, False
    for rank, (kind, data) in enumerate(first.datasets.items()):
        seed = run.seed("posterior", kind, *map(str, first.labels.values()))
        result = _posterior(run, options, first, priors, data, seed, sampled=laplace_fails or (headline and rank == 0))
        answers += Answers(intervals=[row for problem in problems for row in credible_intervals(problem, kind, result)])
        if rank == 0 or result.method == "nuts":
            record = posterior_record(result, first.options.confidence, seed)
            records.append(replace(record, observable=observable, terms=first.terms, others=first.others, data=kind))
            laplace_fails |= record.valid and record.laplace is not None and not record.laplace.agrees
    methods = {"bayesian": partial(credible_covers, priors=priors)}
    for problem in (problem for problem in problems if not (laplace_fails or rests_on_noise(problem))):
        found = measured_coverage(problem, run.resumable, run.seed, methods)
        answers += replace(found, coverage=[replace(point, marginalisation="laplace") for point in found.coverage])
    return Solved(answers, records)


def _posterior(
    run: Run, options: Bayes, problem: Problem, priors: dict[str, Prior], data: Data, seed: int, *, sampled: bool
) -> Posterior:
    compute = partial(posterior, problem.model, data, priors, seed=seed, chains=options.chains, draws=options.draws)
    with collected_warnings():  # the warning below can say which posterior it is
        result = compute(method="laplace")
        if options.nuts == "all" or (options.nuts == "headline" and (sampled or not result.valid)):
            result = compute(method="nuts", executor=run.executor)
    if not result.valid:
        remedy = "Raise bayes.draws." if result.method == "nuts" else "Set bayes.nuts to headline."
        warn(f"The posterior on {problem.title} is not valid: {'; '.join(result.problems)}. {remedy}")
    return result
