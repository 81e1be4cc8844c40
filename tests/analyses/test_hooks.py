"""The reconstruction hooks, against generator-level truth and under the maps."""

from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
import uproot

from analyses import one_neutrino, top_pair
from hepuq.workflow.config import load_config

N = 3000
CASES = {
    "ttbar": ("ttbar_dilepton", top_pair.reconstruct),
    "wz": ("wz_3l", one_neutrino.wz),
    "ttgamma": ("ttgamma_1l", one_neutrino.ttgamma),
}


def hook_events(branches, signs=(1, 1, 1), charge=1):
    def objects(prefix):
        fields = {name.split("_")[1]: branches[name] for name in branches.fields if name.startswith(f"{prefix}_")}
        pt, phi, eta = (ak.values_astype(fields.get(key, fields["pt"] * 0), float) for key in ("pt", "phi", "eta"))
        momentum = {"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pt * np.sinh(eta)}
        fields |= {axis: sign * values for (axis, values), sign in zip(momentum.items(), signs, strict=True)}
        return ak.zip(
            {key: charge * values if key in ("charge", "pdgId") else values for key, values in fields.items()}
        )

    prefixes = {"lep": "Lepton", "jet": "Jet", "photon": "Photon", "met": "MET"}
    return SimpleNamespace(**{name: objects(p) for name, p in prefixes.items() if f"{p}_pt" in branches.fields})


@pytest.fixture(scope="module")
def branches(samples):
    def first(stem):
        with uproot.open(samples / f"{stem}.root") as file:
            return file["Events"].arrays(filter_name=["*_*"], entry_stop=N)

    return {name: first(stem) for name, (stem, _) in CASES.items()}


@pytest.mark.parametrize("name", CASES)
def test_every_feature_has_the_parity_that_its_config_declares(name, branches, samples):
    hook, events = CASES[name][1], branches[name][:500]
    declared = load_config(samples.parent / "configs" / f"{name}.yaml").observables["cp_net"].event_features
    assert declared
    direct = hook(hook_events(events))
    for map, signs, charge in (("cp", (-1, -1, -1), -1), ("mirror", (-1, 1, 1), 1), ("beam_exchange", (1, -1, -1), 1)):
        image = hook(hook_events(events, signs, charge))
        for text, parities in declared.items():
            column, sign = text.split(".")[1], getattr(parities.feature(text), map)
            assert np.isfinite(direct[column]).all()
            np.testing.assert_allclose(image[column], sign * direct[column], atol=1e-8, err_msg=f"{text} under {map}")


def test_the_top_pair_follows_the_truth(branches):
    truth, found = branches["ttbar"], top_pair.reconstruct(hook_events(branches["ttbar"]))
    assert np.corrcoef(found["beta2"], 1 - (2 * top_pair.M_TOP / truth.Gen_mtt) ** 2)[0, 1] > 0.8
    assert abs(np.corrcoef(found["spin_k"], truth.Gen_crn_minus_cnr)[0, 1]) > 0.55
    assert abs(np.corrcoef(found["spin_r"], truth.Gen_cnk_minus_ckn)[0, 1]) > 0.4


@pytest.mark.parametrize("hook", [one_neutrino.wz, one_neutrino.wz_without_jets])
def test_the_boson_pair_follows_the_truth(branches, hook):
    truth, found = branches["wz"], hook(hook_events(branches["wz"]))
    assert np.corrcoef(found["log_mass"], np.log(truth.Gen_mWZ))[0, 1] > 0.75
    assert abs(np.corrcoef(found["sin2phi_z"] + found["sin2phi_w"], truth.Gen_sin2phi)[0, 1]) > 0.6


def test_the_semileptonic_tops_follow_the_truth(branches):
    truth, found = branches["ttgamma"], one_neutrino.ttgamma(hook_events(branches["ttgamma"]))
    assert np.corrcoef(found["speed"], np.sqrt(np.maximum(1 - (2 * 172.76 / truth.Gen_mtt) ** 2, 0)))[0, 1] > 0.7
