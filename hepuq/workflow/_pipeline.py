"""The whole analysis, stage by stage."""

import os
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from hepuq._errors import collected_warnings, warn
from hepuq.workflow import _scorer
from hepuq.workflow._bayes import stage as bayes
from hepuq.workflow._bayes.working_points import working_points
from hepuq.workflow._chain import options as chain_options
from hepuq.workflow._chain import stage as chain
from hepuq.workflow._files import jsonable
from hepuq.workflow._histograms import templates
from hepuq.workflow._histograms.distributions import distributions
from hepuq.workflow._histograms.view import View
from hepuq.workflow._inference import stage as inference
from hepuq.workflow._inference.diagnostics import diagnostics
from hepuq.workflow._reading.stage import read
from hepuq.workflow._results import Results
from hepuq.workflow._run import Run
from hepuq.workflow._run_folder import opened_run, publish
from hepuq.workflow._scorer import Scorer
from hepuq.workflow._scoring import score
from hepuq.workflow._selected import Request
from hepuq.workflow._spread import stage as spread
from hepuq.workflow._stored import FORMAT_VERSION, provenance
from hepuq.workflow._symmetry import check_parities, symmetry_checks
from hepuq.workflow._training import examples
from hepuq.workflow._training import stage as training
from hepuq.workflow._verdict import failed_answers, judge
from hepuq.workflow.config import Config, ConfigSource


def run(
    config: ConfigSource,
    output: str | os.PathLike[str],
    *,
    workers: int | None = None,
    seed: int | None = None,
    unblind: bool = False,
    scheduler: str | None = None,
) -> Results:
    """Run an analysis, and write results.json, report.html and plots/ into the folder `output`.

    `config` is a YAML file, or a dict with the same keys. Stages that the folder already holds are not repeated.
    """
    with opened_run(config, output, workers=workers, seed=seed, unblind=unblind, scheduler=scheduler) as started:
        with collected_warnings() as messages:
            found, scorers = analyse(started)
        results = jsonable({"format_version": FORMAT_VERSION, **found, "warnings": messages})
        publish(started, results, scorers)
    warn(*messages)
    if not results["valid"]:
        warn("The result is not valid. `failures` in results.json says what failed and what to do.")
    return Results(Path(output), results)


def request(config: Config) -> Request:
    """Every column that some stage needs."""
    return reduce(or_, (stage.request(config) for stage in (_scorer, examples, chain_options, templates, bayes)))


def analyse(run: Run) -> tuple[dict[str, Any], dict[str, Scorer]]:
    """Every stage, with nothing published yet."""
    config = run.config
    config.check_fit()
    inference.check_names(config)
    spread.check(config)
    events = read(run, request(config))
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
        View(events, scores, r, cuts, fallbacks, symmetry.broken_in(r) if symmetry else {}) for r in events.regions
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
