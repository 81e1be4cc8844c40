"""The inference stage: intervals, their coverage and diagnostics for each fitted observable, and the sign tests."""

from collections.abc import Mapping, Sequence
from functools import partial

from hepuq.config import Config
from hepuq.core import InputError, from_json, suggest
from hepuq.frequentist import Channel
from hepuq.inference import answer_problem, counted_signs, diagnose_problem, injected_signs, problems, tested_signs
from hepuq.results import Answers, DiagnosticsRecord
from hepuq.templates import FitTemplates, RegionEvents
from hepuq.workflow._run import Run


def frequentist_answers(
    run: Run,
    binned: Sequence[FitTemplates],
    regions: Sequence[RegionEvents],
    parities: Mapping[str, str],
    channels: Mapping[tuple[str, str], Channel],
) -> Answers:
    """`channels` are the templates of each odd observable in each region."""
    config, options, found = run.config, run.config.inference, Answers()
    signs = [counted_signs(name, region) for name in parities if parities[name] == "odd" for region in regions]
    for problem in problems(options, binned, config.seed) if options else ():
        inputs = [config.seed, options, problem.labels, problem.binned]
        answer = partial(answer_problem, problem, run.resumable, run.seed)
        found += from_json(Answers, run.cache.json("inference", inputs, answer))
        if (problem.terms, problem.others) == ("quadratic", "fixed"):
            stored = run.cache.json("diagnostics", inputs, partial(diagnose_problem, problem, run.executor, run.seed))
            found += Answers(diagnostics=[from_json(DiagnosticsRecord, stored)])
            signs += (
                injected_signs(problem, config.observable_in)
                if problem.parameter == problem.options.parameters[0]
                else ()
            )
    detector = options.detector_asymmetry if options else 0.0
    filled = [each for each in dict.fromkeys(signs) if each.positive + each.negative]
    return found + Answers(
        asymmetries=[tested_signs(s, channels.get((s.observable, s.region)), detector) for s in filled]
    )


def check_names(config: Config) -> None:
    """Refuse a coefficient or an observable in `inference` that the rest of the config does not have."""
    if (options := config.inference) is None:
        return
    for name in (options.coverage and options.coverage.observables) or ():
        if name not in config.fitted:
            message = f"'{name}' is not a fitted observable.{suggest(name, config.fitted)}"
            raise InputError(message, ("inference", "coverage", "observables"))
