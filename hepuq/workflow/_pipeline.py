"""The whole analysis, stage by stage."""

import os
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from pathlib import Path

from hepuq.config import Config, ConfigSource, check_sizes
from hepuq.core import InputError, collected_warnings, from_json, jsonable, warn
from hepuq.events import Request, blind_regions
from hepuq.inference import likelihood_records
from hepuq.results import FORMAT_VERSION, LikelihoodRecord, RunRecord, Settings, failed_answers
from hepuq.workflow import (
    _hidden,
    _histogram_inputs as histogram_inputs,
    _histograms as histograms,
    _inference as inference,
    _regions,
    _scorer,
    _subsets,
)
from hepuq.workflow._bayes import stage as bayes
from hepuq.workflow._frozen.approval import frozen_for
from hepuq.workflow._observing import Observed, observe
from hepuq.workflow._residue import without_residue
from hepuq.workflow._results import Results
from hepuq.workflow._run import Run
from hepuq.workflow._run_folder import draw, opened_run, publish, versions


def run(
    config: ConfigSource,
    output: str | os.PathLike[str],
    *,
    workers: int | None = None,
    seed: int | None = None,
    unblind: bool = False,
    scheduler: str | None = None,
    report: bool = True,
    unblind_checks: bool = False,
    retrain: bool = False,
) -> Results:
    """Run an analysis, and write results.json, report.html and plots/ into the folder `output`.

    `config` is a YAML file, or a dict with the same keys. Stages that the folder already holds are not repeated.
    The results are written first. Without `report`, neither the page nor its plots are drawn after them.

    `unblind_checks` fits the blind regions too, and shows only how well that fit describes them. `unblind` shows all.
    If the run is frozen, its approved networks and bins are reused, unless `retrain` is set.
    """
    if unblind and unblind_checks:
        raise InputError("--unblind shows the result, which --unblind-checks hides. Give one of the two.")
    with opened_run(config, output, workers=workers, seed=seed, unblind=unblind, scheduler=scheduler) as opened:
        frozen = None if retrain else frozen_for(opened.config, opened.folder)
        started = replace(opened, hidden=unblind_checks, frozen=frozen)
        with without_residue(started):
            with collected_warnings() as messages:
                found, observed = _analyse(started)
            results = Results(Path(output), jsonable(replace(found, warnings=messages)))
            publish(started, results, observed)
        if report:
            draw(started.folder, results.record, started.executor)
    warn(*messages)
    if not results.valid:
        warn("The result is not valid. `failures` in results.json says what failed and what to do.")
    return results


def needed_columns(config: Config) -> Request:
    """Every column that some stage needs."""
    check_sizes(config)
    stages = [_scorer, _regions, _subsets, histograms, bayes]
    if any(each.is_fitted or each.predicts or each.groups for each in config.observables.values()):
        from hepuq.workflow._training import examples  # both load torch
        from hepuq.workflow._uncertainty import options

        stages += [examples, options]
    return reduce(or_, (stage.request(config) for stage in stages))


def _analyse(run: Run) -> tuple[RunRecord, Observed]:
    config, options = run.config, run.config.inference
    config.check_fit()
    config.check_labels()
    inference.check_names(config)
    if not run.frozen:
        config.check_training()
    if run.hidden:
        _hidden.check(config)
    if any(each.model_uncertainty for each in config.observables.values()):
        from hepuq.workflow._model_uncertainty import stage as model_uncertainty  # it loads torch

        model_uncertainty.check(config)

    if config.from_histograms:
        given = histogram_inputs.read(run, blind_regions(config, unblind=run.unblind))
        observed, templates, distributions = Observed.without_events(given.events), given.templates, given.distributions
        frequentist = inference.frequentist_answers(run, templates, [], {}, given.signed) + given.sign_tests(config)
    else:
        observed = observe(run, needed_columns(config))
        regions, parities = observed.regions, observed.parities
        templates = histograms.templates(run, [each for each in regions if config.regions[each.region].fit], parities)
        signed = histograms.signed_channels(run, regions, parities, templates)
        frequentist = inference.frequentist_answers(run, templates, regions, parities, signed)
        distributions = histograms.distributions(run, regions, parities)
    if run.hidden:
        frequentist += inference.hidden_fits(run, _hidden.with_all_data(run, observed, templates))
    events, scores = observed.events, observed.scores
    credible, bayesian = bayes.answers(run, events, scores, templates, frequentist.failures)
    likelihoods = []
    if options:
        control = frequentist.control_fits
        compute = partial(likelihood_records, options, templates, seed=config.seed, control_fits=control)
        stored = run.cache.json("likelihoods", [config.seed, options, templates, control], compute)
        likelihoods = from_json(list[LikelihoodRecord], stored)

    return RunRecord(
        format_version=FORMAT_VERSION,
        valid=not failed_answers(frequentist),
        **vars(frequentist + credible),
        bayes=bayesian,
        events=events.summary,
        symmetry=observed.symmetry,
        **vars(observed.records),
        working_points=observed.working_points,
        cuts=observed.cuts,
        templates=templates,
        likelihoods=likelihoods,
        distributions=distributions,
        models={name: scorer.places for name, scorer in observed.scorers.items()},
        warnings=[],
        seed=config.seed,
        versions=versions(),
        config=Settings.model_validate(jsonable(config)),
        unblinded=run.unblind,
        approval=run.frozen.record if run.frozen else None,
    ), observed
