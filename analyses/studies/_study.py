"""Where the studies put their results."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hepuq.core import write_json
from hepuq.plots import style

OUTPUT = Path("runs/studies")


def save(name: str, results: Any, figure: Figure) -> None:
    write_json(OUTPUT / f"{name}.json", results)
    with style():
        figure.savefig(OUTPUT / f"{name}.png", dpi=130)
    print(f"Wrote {OUTPUT / name}.json and .png")
