"""Results in, matplotlib figures out."""

from hepuq.plots._belt import plot_belt

__all__ = ["plot_belt"]
