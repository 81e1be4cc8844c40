"""The whole analysis, stage by stage."""

import os
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from pathlib import Path

from hepuq.config import Config, ConfigSource
from hepuq.core import collected_warnings, from_json, jsonable, warn
from hepuq.events import Request
from hepuq.inference import likelihood_records
from hepuq.results import FORMAT_VERSION, LikelihoodRecord, RunRecord, Settings, failed_answers
from hepuq.templates import RegionEvents
from hepuq.workflow import _histograms as histograms, _inference as inference, _scorer
from hepuq.workflow._bayes import stage as bayes
from hepuq.workflow._bayes.working_points import working_points
from hepuq.workflow._model_uncertainty import stage as model_uncertainty
from hepuq.workflow._reading import read
from hepuq.workflow._results import Results
from hepuq.workflow._run import Run
from hepuq.workflow._run_folder import opened_run, publish, versions
from hepuq.workflow._scorer import Scorer, score
from hepuq.workflow._symmetry import check_parities, symmetry_checks
from hepuq.workflow._training import examples, stage as training
from hepuq.workflow._uncertainty import options as uncertainty_options, stage as uncertainty


def run(
    config: ConfigSource,
    output: str | os.PathLike[str],
    *,
    workers: int | None = None,
    seed: int | None = None,
    unblind: bool = False,
    scheduler: str | None = None,
    report: bool = True,
) -> Results:
    """Run an analysis, and write results.json, report.html and plots/ into the folder `output`.

    `config` is a YAML file, or a dict with the same keys. Stages that the folder already holds are not repeated.
    Without `report`, neither the page nor its plots are drawn.
    """
    with opened_run(config, output, workers=workers, seed=seed, unblind=unblind, scheduler=scheduler) as started:
        with collected_warnings() as messages:
            found, scorers = _analyse(started)
        results = Results(Path(output), jsonable(replace(found, warnings=messages)))
        publish(started, results, scorers, report=report)
    warn(*messages)
    if not results.valid:
        warn("The result is not valid. `failures` in results.json says what failed and what to do.")
    return results


def needed_columns(config: Config) -> Request:
    """Every column that some stage needs."""
    return reduce(or_, (stage.request(config) for stage in (_scorer, examples, uncertainty_options, histograms, bayes)))


def _analyse(run: Run) -> tuple[RunRecord, dict[str, Scorer]]:
    config, options = run.config, run.config.inference
    config.check_fit()
    inference.check_names(config)
    model_uncertainty.check(config)

    events = read(run, needed_columns(config))
    reversing = check_parities(run, events)

    trained = training.train(run, events)
    safeguards = uncertainty.fit_safeguards(run, events, trained)
    posteriors = model_uncertainty.fit_posteriors(run, events, trained)
    scorers = {
        name: Scorer(
            name,
            observable.expression,
            observable.parity,
            trained.get(name),
            safeguards.get(name),
            posteriors.get(name),
        )
        for name, observable in config.observables.items()
    }
    scores = score(run, events, scorers)
    cuts, chosen = working_points(run, events, scores)
    cuts |= {name: o.keep_above for name, o in config.observables.items() if o.keep_above is not None}

    parities = {name: scorer.parity for name, scorer in scorers.items()}
    odd = {name: reversing.get(name, []) for name, parity in parities.items() if parity == "odd"}
    symmetry = symmetry_checks(run, events, scores, odd, list(cuts))
    fallbacks = {name: scorer.fallback for name, scorer in scorers.items()}
    broken = symmetry.broken if symmetry else {}
    regions = [RegionEvents(events, scores, name, cuts, fallbacks, broken) for name in events.regions]
    templates = histograms.templates(run, regions, parities)

    signed = histograms.signed_channels(run, regions, parities, templates)
    frequentist = inference.frequentist_answers(run, templates, regions, parities, signed)
    credible, bayesian = bayes.answers(run, events, scores, templates, frequentist.failures)
    likelihoods = []
    if options:
        compute = partial(likelihood_records, options, templates, seed=config.seed)
        likelihoods = from_json(
            list[LikelihoodRecord], run.cache.json("likelihoods", [config.seed, options, templates], compute)
        )

    return RunRecord(
        format_version=FORMAT_VERSION,
        valid=not failed_answers(frequentist),
        **vars(frequentist + credible),
        bayes=bayesian,
        events=events.summary,
        symmetry=symmetry,
        networks=training.results(trained),
        uncertainty=uncertainty.results(run, events, trained, safeguards, scores, cuts),
        model_uncertainty=model_uncertainty.results(posteriors),
        working_points=chosen,
        cuts=cuts,
        templates=templates,
        likelihoods=likelihoods,
        distributions=histograms.distributions(run, regions, parities),
        models={name: scorer.places for name, scorer in scorers.items()},
        warnings=[],
        seed=config.seed,
        versions=versions(),
        config=Settings.model_validate(jsonable(config)),
        unblinded=run.unblind,
    ), scorers
