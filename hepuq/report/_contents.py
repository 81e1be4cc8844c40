"""The sections of a run's report, in order."""

from hepuq.report import (
    _answer,
    _bayes,
    _bayes_counts,
    _cutflow,
    _diagnostics,
    _distributions,
    _intervals,
    _model_card,
    _model_uncertainty,
    _networks,
    _symmetry,
    _uncertainty,
)
from hepuq.report._blocks import Grid, Section, Text
from hepuq.results import RunRecord


def title(results: RunRecord) -> str:
    inference = results.config.inference
    return results.config.title or (f"Intervals on {', '.join(inference.parameters)}" if inference else "Events")


def sections(results: RunRecord) -> list[Section]:
    makers = (
        _answer.section,
        _intervals.section,
        _intervals.coverage_section,
        _bayes.section,
        _distributions.templates_section,
        _diagnostics.asymmetry_section,
        _diagnostics.section,
        _symmetry.section,
        _networks.section,
        _uncertainty.section,
        _model_uncertainty.section,
        _model_card.section,
        _bayes_counts.working_point_section,
        _bayes_counts.section,
        _distributions.distributions_section,
        _cutflow.section,
        _provenance,
    )
    return [section for make in makers if (section := make(results)) is not None and section.blocks]


def _provenance(results: RunRecord) -> Section:
    note = Text(f"The seed is {results.seed}. results.json holds every number shown here, and the resolved config.")
    return Section("Provenance", [note, Grid("Versions.", list(results.versions), [[*results.versions.values()]])])
