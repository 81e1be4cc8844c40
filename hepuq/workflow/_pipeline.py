"""The whole analysis, stage by stage."""

import os
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from hepuq.config import Config, ConfigSource
from hepuq.core import collected_warnings, jsonable, warn
from hepuq.events import Request
from hepuq.results import FORMAT_VERSION, failed_answers, judge
from hepuq.templates import RegionEvents
from hepuq.workflow import _inference as inference, _scorer, _templates as templates
from hepuq.workflow._bayes import stage as bayes
from hepuq.workflow._bayes.working_points import working_points
from hepuq.workflow._diagnostics import diagnostics
from hepuq.workflow._distributions import distributions
from hepuq.workflow._model_uncertainty import stage as spread
from hepuq.workflow._reading import read
from hepuq.workflow._results import Results
from hepuq.workflow._run import Run
from hepuq.workflow._run_folder import opened_run, provenance, publish
from hepuq.workflow._scorer import Scorer
from hepuq.workflow._scoring import score
from hepuq.workflow._symmetry import check_parities, symmetry_checks
from hepuq.workflow._training import examples, stage as training
from hepuq.workflow._uncertainty import options as chain_options, stage as chain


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
            found, scorers = analyse(started)
        results = jsonable({"format_version": FORMAT_VERSION, **found, "warnings": messages})
        publish(started, results, scorers, report=report)
    warn(*messages)
    if not results["valid"]:
        warn("The result is not valid. `failures` in results.json says what failed and what to do.")
    return Results(Path(output), results)


def needed_columns(config: Config) -> Request:
    """Every column that some stage needs."""
    return reduce(or_, (stage.request(config) for stage in (_scorer, examples, chain_options, templates, bayes)))


def analyse(run: Run) -> tuple[dict[str, Any], dict[str, Scorer]]:
    """Every stage, with nothing published yet."""
    config = run.config
    config.check_fit()
    inference.check_names(config)
    spread.check(config)
    events = read(run, needed_columns(config))
    reversing = check_parities(run, events)
    trained = training.train(run, events)
    chains = chain.fit_chains(run, events, trained)
    spreads = spread.fit_spreads(run, events, trained)
    scorers = {
        name: Scorer.of(config, name, networks=trained.get(name), chain=chains.get(name), spread=spreads.get(name))
        for name in config.observables
    }
    scores = score(run, events, scorers)
    cuts, chosen = working_points(run, events, scores)
    cuts |= {name: o.keep_above for name, o in config.observables.items() if o.keep_above is not None}
    fallbacks = {name: scorer.fallback for name, scorer in scorers.items()}
    parities = {name: scorer.parity for name, scorer in scorers.items()}
    odd = {name: reversing.get(name, []) for name, parity in parities.items() if parity == "odd"}
    symmetry = symmetry_checks(run, events, scores, odd, list(cuts))
    views = [
        RegionEvents(events, scores, r, cuts, fallbacks, symmetry.broken_in(r) if symmetry else {})
        for r in events.regions
    ]
    binned = templates.build_templates(config, views, parities)
    frequentist, bayesian = inference.infer(run, binned), bayes.bayesian(run, events, scores, binned)
    judge(bayesian["intervals"], frequentist["failures"])
    judge(bayesian["bayes"]["posteriors"] if config.bayes else [], frequentist["failures"], method="bayesian")
    found = {
        "valid": not failed_answers(frequentist),
        **{key: records + bayesian.get(key, []) for key, records in frequentist.items()},
        "bayes": bayesian["bayes"],
        **diagnostics(run, binned, views, parities, templates.signed_channels(config, views, parities, binned)),
        **provenance(config),
        "unblinded": run.unblind,
        "events": events.summary,
        "symmetry": symmetry,
        "networks": training.results(trained),
        "uncertainty": chain.results(run, events, trained, chains, scores, cuts),
        "model_uncertainty": spread.results(spreads),
        "working_points": chosen,
        "cuts": cuts,
        "templates": binned,
        "distributions": distributions(config, views, parities),
        "models": {name: scorer.places for name, scorer in scorers.items()},
    }
    return found, scorers
