"""`hepuq fit`: a workspace from its files, and its answers into a folder."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from hepuq.core import claimed, collected_warnings, from_json, opened_executor, published, warn, write_json
from hepuq.frequentist import read_workspace
from hepuq.inference import answer_workspace
from hepuq.results import FitRecord, Questions, WorkspaceSource, printed_json


def fit_workspace(
    source: WorkspaceSource, questions: Questions, output: Path | None, workers: int | None, scheduler: str | None
) -> FitRecord:
    """Answer the questions, and write fit.json, fit.html and plots/ if there is an `output` folder."""
    with collected_warnings() as messages:
        workspace = read_workspace(**vars(source), poi=questions.poi)
        with claimed(output) if output else nullcontext(), opened_executor(workers, scheduler) as executor:
            found = answer_workspace(workspace, questions, executor, details=output is not None)
            found = replace(found, workspace=source, warnings=list(messages))
            if output:
                from hepuq.report import workspace_sections, write_page  # matplotlib loads slower than most fits run

                with published(output, "fit") as staging:
                    write_json(staging / "fit.json", stored := printed_json(found))
                    sections = workspace_sections(from_json(FitRecord, stored))
                    write_page(staging / "fit.html", f"Fit of {source.source.name}", sections, executor)
    warn(*messages)
    return found
