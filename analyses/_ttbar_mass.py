"""The regression that the conformal studies share: the true ttbar mass from the reconstructed objects."""

from dataclasses import dataclass

import numpy as np

from analyses._study import OUTPUT
from hepuq.config import load_config
from hepuq.core import Serial
from hepuq.uncertainty import even_features
from hepuq.workflow import Run, read, request


@dataclass(frozen=True)
class Sample:
    features: np.ndarray
    """Standardised, without the constant ones."""
    mass: np.ndarray
    lepton_pt: np.ndarray
    """Of the leading lepton, in GeV."""


def ttbar_mass() -> Sample:
    config = load_config("configs/ttbar_tagging.yaml")
    events = read(Run(config, OUTPUT / "ttbar_mass", Serial()), request(config))
    table, layout = events.samples["ttbar"].nominal, events.layouts["mtt"]
    found = even_features(layout, table["inputs/mtt"])
    x = found.values[:, np.ptp(found.values, axis=0) > 0]
    lepton_pt = np.expm1(found.values[:, found.names.index("log pT(lep[0])")])
    return Sample((x - x.mean(axis=0)) / x.std(axis=0), np.array(table["value/Gen_mtt"]), lepton_pt)
