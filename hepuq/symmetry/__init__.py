"""The maps (CP, mirror, beam exchange), and tests of whether samples and models respect them."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

__all__ = ["Feature", "Layout", "Slots", "SymmetryTest", "check_symmetry", "information"]
