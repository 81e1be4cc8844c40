"""The reconstruction hooks, against generator-level truth and under the maps."""

from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
import uproot

from analyses import one_neutrino, top_pair
from hepuq.config import load_config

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
            return file["Events"].arrays(filter_name=["*_*", "LHEReweightingWeight"], entry_stop=N)

    return {name: first(stem) for name, (stem, _) in CASES.items()}


@pytest.mark.parametrize("name", CASES)
def test_every_feature_has_the_parity_that_its_config_declares(name, branches, samples):
    hook, events = CASES[name][1], branches[name][:500]
    declared = load_config(samples.parent / "configs" / f"{name}.yaml").observables["cp_net"].event_features
    assert declared
    direct = hook(hook_events(events))
    parities = {text.split(".")[1]: declared[text] for text in declared if "(" not in text}
    for map, signs, charge in (("cp", (-1, -1, -1), -1), ("mirror", (-1, 1, 1), 1), ("beam_exchange", (1, -1, -1), 1)):
        image = hook(hook_events(events, signs, charge))
        for column, parity in parities.items():
            sign = -1 if getattr(parity, map) == "odd" else 1
            assert np.isfinite(direct[column]).all()
            np.testing.assert_allclose(image[column], sign * direct[column], atol=1e-8, err_msg=f"{column} under {map}")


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


def test_the_wz_matrix_element_is_the_generators(branches):
    """With the true neutrino, one of the two beam directions must give the event's own w_lin / w_sm."""
    events = branches["wz"]
    events = events[ak.sum(events.Lepton_charge, axis=1) > 0]
    events = events[np.ptp(np.abs(ak.to_numpy(events.Lepton_pdgId)), axis=1) > 0]  # two flavours fix the pairing
    leptons, codes = one_neutrino._momenta(hook_events(events).lep, 3), ak.to_numpy(events.Lepton_pdgId).T
    lone = codes.sum(0)  # the Z's leptons cancel
    from_w, plus, minus = (
        (leptons * mask).sum(1) for mask in (codes == lone, (codes < 0) & (codes != lone), codes > 0)
    )
    missing = np.stack([*-leptons.sum(1)[1:3], ak.to_numpy(events.Gen_nu_pz)])
    decays = [from_w, np.vstack([np.linalg.norm(missing, axis=0), missing]), plus, minus]
    energy, _, _, pz = sum(decays)
    beams = [np.outer([1, 0, 0, sign], energy + sign * pz) / 2 for sign in (1, -1)]
    ratios = [
        linear / sm for sm, linear in (one_neutrino._wz_matrix_element(*b, *decays) for b in (beams, beams[::-1]))
    ]
    weights = ak.to_numpy(events.LHEReweightingWeight)
    truth = (weights[:, 1] - weights[:, 2]) / 2
    assert len(truth) > 500
    right, flipped = (np.abs(ratios - sign * truth).min(axis=0) / (np.abs(truth) + 1e-4) for sign in (1, -1))
    assert np.median(right) < 0.1  # the leptons are smeared
    assert np.median(flipped) > 0.5


def test_the_semileptonic_tops_follow_the_truth(branches):
    truth, found = branches["ttgamma"], one_neutrino.ttgamma(hook_events(branches["ttgamma"]))
    assert np.corrcoef(found["speed"], np.sqrt(np.maximum(1 - (2 * 172.76 / truth.Gen_mtt) ** 2, 0)))[0, 1] > 0.7
