"""Credible intervals and their coverage, for the very likelihoods and pseudo-experiments of the inference stage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hepuq.bayes import Posterior, Prior, credible_covers, posterior
from hepuq.config import Bayes, Config, CouplingPrior
from hepuq.core import InputError, collected_warnings, require, suggest, warn
from hepuq.frequentist import Data
from hepuq.inference import TERMS, Problem, Record, coverage_records, rests_on_noise, studies, verdict_records
from hepuq.templates import FitTemplates
from hepuq.workflow._bayes.records import interval_records, posterior_record
from hepuq.workflow._run import Run

KEYS = ("intervals", "coverage", "verdicts", "posteriors")
TAIL_TOLERANCE = 0.05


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
        for module in ("pyro", "arviz_stats"):
            require(module, "bayes")


def posteriors(run: Run, options: Bayes, binned: Sequence[FitTemplates]) -> dict[str, list[Record]]:
    """The lists that `KEYS` names."""
    results: dict[str, list[Record]] = {key: [] for key in KEYS}
    settings = [options.priors, options.nuts, options.chains, options.draws]
    for problems, headline in _problems(run.config, options, binned):
        first = problems[0]
        inputs = [run.config.seed, first.options, first.labels, first.binned, settings, headline]
        for key, records in run.cache.json("bayes", inputs, partial(_solve, run, options, problems, headline)).items():
            results[key] += records
    return results


def _problems(config: Config, options: Bayes, binned: Sequence[FitTemplates]) -> Iterator[tuple[list[Problem], bool]]:
    """The problems that share one posterior, and whether they are those of the headline."""
    if (inference := config.inference) is None:
        return
    if inference.joint and len(inference.parameters) > 2:
        warn("A joint posterior is on two couplings at most, so each credible interval has the other couplings at 0.")
    by_name = {histograms.observable: histograms for histograms in binned}
    for rank, name in enumerate(dict.fromkeys(config.fitted if options.observables is None else options.observables)):
        for terms in TERMS:
            alone = [Problem(config, by_name[name], parameter, terms) for parameter in inference.parameters]
            groups = [[problem] for problem in alone]
            if inference.joint and len(alone) == 2:
                groups.append([replace(problem, others="profiled") for problem in alone])
            yield from ((group, rank == 0 and terms == "quadratic") for group in groups)


def _solve(run: Run, options: Bayes, problems: list[Problem], headline: bool) -> dict[str, list[Record]]:
    found: dict[str, list[Record]] = {key: [] for key in KEYS}
    first, cls = problems[0], problems[0].options.confidence
    priors = {name: _prior(options.priors.get(name)) for name in first.couplings}
    noisy = {problem.parameter for problem in problems if rests_on_noise(problem)}
    laplace_fails = False
    for rank, (kind, data) in enumerate(first.datasets.items()):
        seed = run.seed("posterior", kind, *first.labels.values())
        result = _posterior(run, options, first, priors, data, seed, sampled=laplace_fails or (headline and rank == 0))
        for problem in problems:
            for record in interval_records(result, problem.parameter, cls, {**problem.labels, "data": kind}):
                bounded = _bounded(problem, result, record["cl"])
                found["intervals"].append(
                    {**record, "valid": record["valid"] and bounded and problem.parameter not in noisy}
                )
        if rank == 0 or result.method == "nuts":
            labels = {key: first.labels[key] for key in ("observable", "terms", "others")}
            found["posteriors"].append(posterior_record(result, cls, seed, {**labels, "data": kind}))
            laplace_fails |= (
                result.method == "nuts" and result.valid and not found["posteriors"][-1]["laplace"]["agrees"]
            )
    for problem in (problem for problem in problems if problem.parameter not in noisy and not laplace_fails):
        for labels, points in studies(run, problem, {"bayesian": partial(credible_covers, priors=priors)}):
            found["coverage"] += coverage_records(points, {**labels, "marginalisation": "laplace"})
            found["verdicts"] += verdict_records(points, labels)
    return found


def _prior(given: CouplingPrior | None) -> Prior:
    return Prior() if given is None else Prior(given.mean, given.std or np.inf, given.range)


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


def _bounded(problem: Problem, result: Posterior, cl: float) -> bool:
    """Whether the interval owes nothing to the default range of the prior, which is arbitrary."""
    name = problem.parameter
    if result.priors[name].range or name in problem.options.bounds:
        return True
    density, bounds = result.marginal(name), result.model.bounds[result.model.index(name)]
    # About what the tails would add if the range were twice as wide.
    beyond = np.interp(bounds, density.grid, density.values, left=0, right=0) @ np.abs(bounds)
    if beyond < TAIL_TOLERANCE * (1 - cl):
        return True
    warn(f"The data do not bound {problem.title}, so its credible interval is not valid. Give its prior a `range`.")
    return False
