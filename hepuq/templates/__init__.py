"""From selected events to the histograms of a fit: binning, filling, mirroring and envelopes."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

__all__ = ["Distribution", "FitTemplates", "RegionEvents", "fit_templates", "region_distributions"]
