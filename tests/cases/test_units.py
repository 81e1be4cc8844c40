"""Momenta, and cuts on them, in another unit than the config takes them for."""

import pytest

MUON = {"mu": {"fields": {"pt": "mu_pt", "eta": "mu_eta", "phi": "mu_phi"}}}


@pytest.fixture
def muons(write, rng):
    """Writes muons whose pT is stored times `factor`, and gives it as it was."""

    def make(path, factor, n=1000, eta=0.0):
        pt = 10 + rng.exponential(20, n)
        write(path, Events={"mu_pt": factor * pt, "mu_eta": rng.normal(eta, 0.5, n), "mu_phi": rng.uniform(-3, 3, n)})
        return pt

    return make


def analysis(cut, objects=None, define=None, **own):
    samples = {"s": {"files": "*.root", **own}}
    return {"samples": samples, "objects": objects or {}, "define": define or {}, "selection": {"hard": cut}}


def passing(result):
    assert result.status == 0, result.error
    return result.results["samples"]["s"][-1]["events"]


@pytest.mark.parametrize(("factor", "unit"), [(1000, "MeV"), (0.001, "TeV")])
def test_a_unit_that_is_not_stated(muons, cutflow, factor, unit):
    pt = muons("in.root", factor)
    assert cutflow(analysis("mu.pt > 30", MUON)).refused(f"units: {unit}", "'mu'")
    assert passing(cutflow(analysis("mu.pt > 30", MUON, units=unit))) == (pt > 30).sum()
    assert passing(cutflow(analysis("mu.pt > 30", MUON, units="GeV"))) == (factor * pt > 30).sum()


def test_a_stated_unit_that_is_absurd(muons, cutflow):
    muons("in.root", 1000)
    assert cutflow(analysis("mu.pt > 30", MUON, units="TeV")).refused("no collider")


@pytest.mark.parametrize("units", [None, "MeV"])
@pytest.mark.parametrize(
    "cut", ["mu_pt > 30", "30 < max(abs(x))", "abs(mu_pt - 91) > 10", "mu_pt > least", "mu_pt * cosh(mu_eta) > 40"]
)
def test_a_cut_in_gev_on_a_raw_branch_in_mev(muons, cutflow, cut, units):
    muons("in.root", 1000)
    assert cutflow(analysis(cut, define={"x": "mu_pt", "least": 30}, units=units)).refused("`mu_pt", "MeV")


@pytest.mark.parametrize("cut", ["mu_pt > 30000", "mu_pt / 1000 > 30", "mu_pt > 0 && 0.001 * mu_pt > 30"])
def test_a_cut_in_mev_on_a_raw_branch_is_right(muons, cutflow, cut):
    pt = muons("in.root", 1000)
    assert passing(cutflow(analysis(cut))) == (pt > 30).sum()


def test_a_cut_in_mev_on_an_object(muons, cutflow):
    muons("in.root", 1000)
    assert cutflow(analysis("mu.pt < 30000", MUON, units="MeV")).refused("write 30")


def test_soft_particles_in_mev(muons, cutflow):
    muons("in.root", 40, eta=3.5)
    assert cutflow(analysis("true", MUON)).refused("units: MeV")
    muons("in.root", 20)
    assert cutflow(analysis("mu.pt > 0.5", MUON)).refused("units: MeV")


@pytest.mark.parametrize(
    ("factor", "cut"), [(0.02, "mu.pt > 0.1"), (1, "mu_pt > 0.5"), (50, "mu.pt > 25 && mu_pt > 25")]
)
def test_soft_and_hard_particles_in_gev_pass(muons, cutflow, factor, cut):
    muons("in.root", factor)
    assert passing(cutflow(analysis(cut, MUON))) == 1000


@pytest.mark.parametrize("config", [analysis("mu.pt > 30", MUON, units="GeV"), analysis("mu_pt > 30")])
def test_one_file_in_another_unit(muons, cutflow, config):
    muons("a.root", 1, 2000)
    muons("b.root", 1000, 50)
    muons("c.root", 1)
    assert cutflow(config).refused("b.root", "differ in their unit")


def test_data_in_another_unit_than_the_simulation(muons, cutflow):
    muons("mc.root", 1)
    pt = muons("data.root", 1000)
    data = {"files": "data.root", "data": True, "units": "MeV"}
    config = {"samples": {"mc": {"files": "mc.root"}, "s": data}, "define": {"pt": "mu_pt"}}
    config["selection"] = {"hard": "pt * cosh(0) > 30"}
    assert cutflow(config).refused("`mu_pt`", "'mc'", "define")
    data["define"] = {"pt": "mu_pt / 1000"}
    assert passing(cutflow(config)) == (pt > 30).sum()
    config |= {"objects": MUON, "selection": {}}
    config["samples"]["mc"]["units"] = "MeV"
    assert cutflow(config).refused("mu.pt", "'mc'")


@pytest.mark.parametrize("field", ["PE", "energy", "P", "TRUEP_E"])
def test_every_momentum_of_an_object_is_converted(write, cutflow, field):
    energy = [50092.0, 10210]
    kaons = {"PX": [3e3, 2e3], "PY": [0.0, 0], "PZ": [5e4, 1e4], "PE": energy, "M": [493.7] * 2}
    write("in.root", DecayTree={f"K_{name}": x for name, x in (kaons | {"P": energy, "TRUEP_E": energy}).items()})
    assert passing(cutflow(analysis(f"k.{field} > 30", {"k": "K"}, units="MeV"))) == 1
    assert cutflow(analysis(f"k.{field} > 30", {"k": "K"})).refused("units: MeV")


def test_a_field_is_not_converted_twice(write, cutflow):
    write("in.root", Events={"Mu_pt": [3e4, 4e4], "Mu_ptErr": [500.0, 2000]})
    assert cutflow(analysis("mu.ptErr / 1000 < 1", {"mu": "Mu"}, units="MeV")).refused("twice")
    assert passing(cutflow(analysis("mu.ptErr < 1 && mu.pt / 1000 < 1", {"mu": "Mu"}, units="MeV"))) == 1


def test_a_field_that_is_not_converted(write, rng, cutflow):
    write("in.root", Events={"Jet_pt": rng.uniform(2e4, 9e4, 100), "Jet_groomed": rng.uniform(2e4, 9e4, 100)})
    jets = {"jet": {"from": "Jet", "where": "groomed > 50"}}
    assert cutflow(analysis("count(jet) == 1", jets, units="MeV")).refused("jet.groomed", "50000")
