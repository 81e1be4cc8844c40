"""What the studies share: the shipped configs, the command line, their figures' look, and where results go."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pydantic_core import to_json
from ruamel.yaml import YAML

from hepuq.plots import style

ROOT = Path(__file__).parents[2]
OUTPUT = Path("runs/studies")
BLUE, ORANGE, RED, GREY = "C0", "C1", "C2", "C3"
"""The first colours of `style`."""


def shipped_config(name: str) -> Any:
    """A config of configs/ as plain data, with absolute paths."""
    return YAML(typ="safe").load((ROOT / "configs" / f"{name}.yaml").read_text().replace("../", f"{ROOT}/"))


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "hepuq", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def canvas(width: float = 6.4, height: float = 4.8) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()


def save(name: str, results: object, figure: Figure) -> None:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    text = to_json(results, indent=1, inf_nan_mode="null", fallback=lambda array: array.tolist())
    (OUTPUT / f"{name}.json").write_bytes(text)
    with style():
        figure.savefig(OUTPUT / f"{name}.png", dpi=130)
    print(f"Wrote {OUTPUT / name}.json and .png")
