"""The maps (CP, mirror, beam exchange), and tests of whether samples and models respect them."""

from hepuq.symmetry._layout import Feature, Layout, Slots

__all__ = ["Feature", "Layout", "Slots"]
