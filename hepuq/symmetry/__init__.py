"""The maps (CP, mirror, beam exchange), and tests of whether samples and models respect them."""

from hepuq.symmetry._information import information
from hepuq.symmetry._layout import Feature, Layout, Slots
from hepuq.symmetry._samples import check_symmetry

__all__ = ["Feature", "Layout", "Slots", "check_symmetry", "information"]
