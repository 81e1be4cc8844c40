"""Where the studies put their results."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hepuq.plots._style import style
from hepuq.workflow._files import write_json

OUTPUT = Path("runs/studies")


def save(name: str, results: Any, figure: Figure) -> None:
    write_json(OUTPUT / f"{name}.json", results)
    with style():
        figure.savefig(OUTPUT / f"{name}.png", dpi=130)
    print(f"Wrote {OUTPUT / name}.json and .png")
