"""`hepuq cutflow`: reading and selecting, with nothing stored."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from hepuq.config import Config
from hepuq.core import Executor, Serial
from hepuq.events import (
    Recipe,
    Request,
    blind_regions,
    check_samples,
    check_simulation,
    check_units_agree,
    read_samples,
    simulated_apart,
    summarise,
)

FORMAT_VERSION = 1


def cutflow(config: Config, *, executor: Executor | None = None, unblind: bool = False) -> dict[str, Any]:
    """The events and their weight after each cut, by sample. Numbers that would reveal a blind yield are None."""
    check_samples(config)
    recipes = [Recipe.of(config, name, Request(), unblind=unblind) for name in config.samples]
    executor = executor or Serial()
    # The jobs of a batch farm see the working folder, but each has a temporary folder of its own.
    place = Path.cwd() if config.cluster else None
    with TemporaryDirectory(prefix="hepuq-", dir=place, ignore_cleanup_errors=True) as scratch:
        samples = {
            each.nominal.recipe.name: each for each in read_samples(recipes, Path(scratch), executor, store=False)
        }
        details = {name: summarise(samples[name]) for name in config.samples}
        check_units_agree(config, {name: summary["magnitudes"] for name, summary in details.items()})
        pieces = {name: [piece for piece, _ in sample.nominal.pieces] for name, sample in samples.items()}
        check_simulation(simulated_apart(config, details), pieces, Path(scratch), executor)
    return {
        "format_version": FORMAT_VERSION,
        "samples": {name: summary.pop("cutflow") for name, summary in details.items()},
        "blind": list(blind_regions(config, unblind=unblind)),
        "details": details,
    }


def cutflow_table(result: Mapping[str, Any]) -> Group:
    return Group(*(_table(name, rows, result["details"][name]) for name, rows in result["samples"].items()))


def _table(name: str, rows: list[dict[str, Any]], details: Mapping[str, Any]) -> Table:
    notes = [f"{branch}: {count or 'some'} values masked" for branch, count in details["masked"].items()]
    if (dropped := details["repeats_dropped"]) != 0:
        notes.append(f"{dropped or 'some'} repeats dropped")
    notes += [f"{key}: {_change(c['up'])} / {_change(c['down'])}" for key, c in details["systematics"].items()]
    table = Table(title=Text(name), title_justify="left", caption=Text("\n".join(notes)), caption_justify="left")
    table.add_column("Cut")
    for heading in ("Events", "Kept", "Weight", "N_eff"):
        table.add_column(heading, justify="right")
    for row, before in zip(rows, [None, *rows], strict=False):
        table.add_row(Text(row["cut"]), *_cells(row, before))
    table.add_section()
    for region, row in details["regions"].items():
        table.add_row(Text(f"region {region}"), *_cells(row, rows[-1]))
    return table


def _change(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio - 1:+.2%}"


def _cells(row: Mapping[str, Any], before: Mapping[str, Any] | None) -> tuple[str, ...]:
    if row["events"] is None:
        return "blind", "", "", ""
    kept = f"{row['events'] / before['events']:.1%}" if before and before["events"] else ""
    return f"{row['events']:,}", kept, f"{row['weight']:,.7g}", f"{row['n_eff']:,.0f}"
