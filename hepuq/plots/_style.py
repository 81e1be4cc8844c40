"""The look that all plots share."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec

import matplotlib as mpl
import mplhep
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

P = ParamSpec("P")

# Petroff's sequence (arXiv:2107.02270), which survives colour blindness.
BLUE, ORANGE, RED, GREY, PURPLE = "#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"
COLOURS = (BLUE, ORANGE, RED, GREY, PURPLE, "#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd")

_STYLE = {
    **mplhep.style.ROOT,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.use_mathtext": True,
    "axes.labelsize": 14,
    "axes.linewidth": 1.1,
    "axes.titlesize": 13,
    "axes.titlelocation": "left",
    "font.size": 13,
    "font.family": ["TeX Gyre Heros", "DejaVu Sans"],
    "legend.fontsize": 11,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "mathtext.cal": "TeX Gyre Heros",
    "pdf.fonttype": 42,
    "savefig.bbox": None,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("labelsize", 12), ("major.size", 7))},
    **{f"{axis}tick.minor.size": 3.5 for axis in "xy"},
}


@contextmanager
def style() -> Iterator[None]:
    """Figures are built and saved inside this. It leaves the user's own matplotlib settings as they were."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from font"
        )  # a label in another script is no reason to stop
        yield


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """The decorator of every plot function."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with style():
            return draw(*args, **kwargs)

    return wrapper


def canvas(width: float = 6.4, height: float = 4.8) -> tuple[Figure, Axes]:
    """A figure with one panel."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()


def ratio_canvas() -> tuple[Figure, Axes, Axes]:
    """A main panel above a smaller one, with a shared x axis."""
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    main, ratio = figure.subplots(2, sharex=True, height_ratios=(3, 1.2))
    return figure, main, ratio


def shortened(text: str, longest: int) -> str:
    """`plain` text that keeps its two ends, which is where names differ."""
    return plain(text if len(text) <= longest else f"{text[: longest - longest // 3 - 1]}…{text[-(longest // 3) :]}")


def plain(text: object) -> str:
    r"""Users' text as matplotlib shows it literally: no mathtext, and not hidden from legends.

    >>> print(plain("$x_"))
    \$x_
    """
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped
