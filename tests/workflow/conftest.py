import pytest


@pytest.fixture(scope="session")
def small_analysis(samples):
    """Makes the config of a ttbar analysis that takes seconds, with some of its sections replaced."""

    def make(**sections):
        points = [{}, {"ctGIm": 1}, {"ctGIm": -1}, {"ctGRe": 1}, {"ctGRe": -1}, {"ctGIm": 1, "ctGRe": 1}]
        eft = {
            "ratios": "LHEReweightingWeight",
            "points": [*points, {"ctGIm": -2, "ctGRe": 0.5}],
            "parity": {"ctGIm": "odd", "ctGRe": "even"},
        }
        normalised = {"weight": "genWeight", "sum_of_weights": "runs", "fraction": 0.1}
        return {
            "luminosity": 2,
            "samples": {
                "ttbar": {
                    "files": str(samples / "ttbar_dilepton.root"),
                    "cross_section": 23.58,
                    "eft": eft,
                    **normalised,
                },
                "tWb": {"files": str(samples / "twb_dilepton.root"), "cross_section": 1.774, **normalised},
            },
            "objects": {"lep": "Lepton", "jet": {"from": "Jet", "where": "pt > 25"}, "met": "MET"},
            "selection": {"two jets": "count(jet) >= 2"},
            "observables": {
                "cp_net": {
                    "learn": "ctGIm",
                    "inputs": {"lep": 2, "jet": 2, "met": 1},
                    "network": {"hidden": [32, 16]},
                    "training": {"folds": 3, "epochs": 6, "learning_rate": 0.01},
                }
            },
            "systematics": {"lumi": {"normalization": 1.016}},
            "inference": {"parameters": "ctGIm", "confidence": 0.9, "toys": 400, "precision": 0.2, "coverage": False},
            **sections,
        }

    return make
