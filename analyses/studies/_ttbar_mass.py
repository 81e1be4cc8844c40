"""The regression that the conformal studies share: the true ttbar mass from the reconstructed objects."""

from dataclasses import dataclass
from tempfile import TemporaryDirectory

import numpy as np

from analyses.studies._study import ROOT
from hepuq.config import load_config
from hepuq.events import select
from hepuq.uncertainty import even_features


@dataclass(frozen=True)
class Sample:
    features: np.ndarray
    """Standardised, without the constant ones."""
    mass: np.ndarray
    lepton_pt: np.ndarray
    """Of the leading lepton, in GeV."""


def ttbar_mass() -> Sample:
    config = load_config(ROOT / "configs" / "ttbar_tagging.yaml")
    config = config.model_copy(update={"samples": {"ttbar": config.samples["ttbar"]}, "systematics": {}})
    with TemporaryDirectory() as folder:
        events = select(config, folder, ["Gen_mtt"], {"mtt": config.observables["mtt"].network_inputs})
        inputs, mass = (np.array(events.samples["ttbar"].nominal[name]) for name in ("inputs/mtt", "value/Gen_mtt"))
    found = even_features(events.layouts["mtt"], inputs)
    x = found.values[:, np.ptp(found.values, axis=0) > 0]
    lepton_pt = np.expm1(found.values[:, found.names.index("log pT(lep[0])")])
    return Sample((x - x.mean(axis=0)) / x.std(axis=0), mass, lepton_pt)
