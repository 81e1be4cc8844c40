"""`hepuq cutflow`: reading and selecting, with nothing stored."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from hepuq.config import Config
from hepuq.core import Executor, Serial, jsonable
from hepuq.workflow._reading import count_events


def cutflow(config: Config, *, executor: Executor | None = None, unblind: bool = False) -> dict[str, Any]:
    return jsonable(count_events(config, executor=executor or Serial(), unblind=unblind))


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
