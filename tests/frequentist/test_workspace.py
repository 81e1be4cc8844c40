import copy
import json

import numpy as np
import pyhf
import pytest

from analyses.studies.random_workspaces import pyhf_model, random_workspace
from hepuq.core._errors import HepuqWarning, InputError
from hepuq.frequentist._fit import fit
from hepuq.frequentist._profile import profile
from hepuq.frequentist._workspace import read_workspace

# pyhf validates its input with an interface of jsonschema that is on its way out.
pytestmark = pytest.mark.filterwarnings("ignore:.*RefResolver:DeprecationWarning")


@pytest.fixture
def small(reference):
    return json.loads((reference / "workspace_small.json").read_text())


@pytest.mark.parametrize("name", ["workspace_small.json", "workspace_medium.json"])
def test_reference_workspaces_give_pyhfs_counts_fit_and_scan(reference, name):
    known = json.loads((reference / "workspace_pyhf_results.json").read_text())["workspaces"][name]
    workspace = read_workspace(reference / name)
    model, data = workspace.model, workspace.data
    for case in known["fixed_points"]:
        point = model.point(dict(zip(known["parameter_order"], case["parameters"], strict=True)))
        np.testing.assert_allclose(model.expected(point), case["expected_counts"], rtol=1e-8)
        assert model.twice_nll(point, data) == pytest.approx(case["twice_nll"], abs=1e-6)
    best = fit(model, data)
    assert best.twice_nll == pytest.approx(known["twice_nll_best_fit"], abs=1e-5)
    assert {name: best[name] for name in model.names} == pytest.approx(known["best_fit"], abs=1e-3)
    scan = profile(model, data, workspace.poi, [row["mu"] for row in known["scan"]])
    np.testing.assert_allclose(scan.t, [row["t_mu"] for row in known["scan"]], atol=1e-4)


@pytest.mark.parametrize("seed", range(25))
def test_random_workspaces_have_pyhfs_parameters_and_likelihood(seed):
    spec = random_workspace(seed)
    ours, (theirs, data) = read_workspace(spec), pyhf_model(spec)
    model, config = ours.model, theirs.config
    assert sorted(model.names) == sorted(config.par_names)
    order = [model.index(name) for name in config.par_names]
    assert model.initial[order].tolist() == config.suggested_init()
    assert model.bounds[order].tolist() == [list(pair) for pair in config.suggested_bounds()]
    assert model.fixed[order].tolist() == config.suggested_fixed()
    rng = np.random.default_rng(seed)
    for _ in range(3):
        point = model.initial + rng.normal(size=len(order)) * np.where(model.bounds[:, 0] == -5, 1.0, 0.05)
        point = np.clip(point, *model.bounds.T)
        expected = -2 * theirs.logpdf(point[order], data)[0]
        assert model.twice_nll(point, ours.data) == pytest.approx(expected, abs=1e-6)


def test_the_random_workspaces_use_every_modifier_and_setting():
    text = json.dumps([random_workspace(seed) for seed in range(25)])
    kinds = ("histosys", "lumi", "normfactor", "normsys", "shapefactor", "shapesys", "staterror")
    assert all(f'"{word}"' in text for word in (*kinds, "fixed", "bounds", "inits", "auxdata", "sigmas", "factors"))


def background(spec):
    return spec["channels"][0]["samples"][1]


def add(kind, name, data=None):
    return lambda spec: background(spec)["modifiers"].append({"name": name, "type": kind, "data": data})


def settings(**entry):
    return lambda spec: spec["measurements"][0]["config"]["parameters"].append(entry)


@pytest.mark.parametrize(
    ("damage", "modifier", "words"),
    [
        (lambda s: background(s)["modifiers"][1]["data"]["hi_data"].pop(), "bkg_shape", "'hi_data' has 9 entries"),
        (lambda s: background(s)["modifiers"][0]["data"].pop("lo"), "bkg_norm", "'data.lo' is missing"),
        (lambda s: background(s)["modifiers"][0]["data"].update(lo=-0.1), "bkg_norm", "0 or more, but is -0.1. Give 0"),
        (lambda s: background(s)["modifiers"][0].update(type="normsis"), "bkg_norm", "Did you mean 'normsys'"),
        (lambda s: background(s)["modifiers"][0].pop("type"), "bkg_norm", "'type' must be one of"),
        (lambda s: background(s)["modifiers"][0].update(data=1.1), "bkg_norm", "should be an object"),
        (lambda s: background(s)["modifiers"][0].update(note=""), "bkg_norm", "'note' is not part"),
        (add("normsys", "x", {"up": 1.1, "lo": 0.9}), "x", "'up' is unknown"),
        (add("staterror", "x", [1.0]), "x", "has 1 entries"),
        (add("shapesys", "x", [1.0] * 9 + [float("nan")]), "x", "'data[9]' should be a finite number"),
        (add("normsys", "mu", {"hi": 1.1, "lo": 0.9}), "mu", "taken by channel 'SR', sample 'signal'"),
        (add("normsys", "bkg_norm", {"hi": 1.2, "lo": 0.8}), "bkg_norm", "twice with different data"),
        (add("shapesys", "x", [-1.0] + [1.0] * 9), "x", "bin 0 is negative"),
        (add("lumi", "lumi"), "lumi", "must give its auxdata"),
        (add("lumi", "luminosity"), "luminosity", "must be named 'lumi'"),
        (settings(name="bkg_norm", sigmas=[2]), "bkg_norm", "does not take"),
        (settings(name="bkg_norm", inits=[0, 0]), "bkg_norm", "gives 2 inits"),
        (settings(name="bkg_norm", inits=[7]), "bkg_norm", "outside its bounds"),
    ],
)
def test_a_malformed_modifier_is_named_with_its_sample_and_channel(small, damage, modifier, words):
    damage(small)
    with pytest.raises(InputError) as caught:
        read_workspace(small)
    assert f"channel 'SR', sample 'background', modifier '{modifier}'" in str(caught.value)
    assert words in str(caught.value)


def empty_first_bin(spec):
    background(spec)["modifiers"].clear()
    for sample in spec["channels"][0]["samples"]:
        sample["data"][0] = 0


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda s: background(s)["data"].pop(), "sample 'background': 'data' has 9 bins"),
        (lambda s: background(s).update(data=["1"] * 10), "sample 'background': 'data[0]' should be a valid number"),
        (lambda s: background(s).pop("name"), "sample number 2: 'name' is missing"),
        (lambda s: background(s).update(name="signal"), "2 samples of channel 'SR' are named 'signal'"),
        (lambda s: s["observations"][0].update(name="sr"), "no entry in 'observations'"),
        (lambda s: s["observations"][0]["data"].pop(), "the observation has 9 bins"),
        (lambda s: s["observations"][0].update(data=[-1] * 10), "observation 'SR': 'data[0]' should be greater"),
        (lambda s: s["measurements"][0]["config"].update(poi="Mu"), "Did you mean 'mu'"),
        (settings(name="bkg_norm", bounds=[[1]]), "parameter 'bkg_norm': 'bounds[0][1]' is missing"),
        (settings(name="bkg_nrom", fixed=True), "Did you mean 'bkg_norm'"),
        (settings(name="alpha_bkg_shape", fixed=True), "Did you mean 'bkg_shape'"),
        (lambda s: s.update(version="2"), "'version' should be '1.0.0'"),
        (lambda s: s.update(patches=[]), "no workspace"),
        (empty_first_bin, "channel 'SR', bin 0: 102 events are observed where no sample predicts any"),
    ],
)
def test_other_mistakes_are_explained(small, damage, words):
    damage(small)
    with pytest.raises(InputError) as caught:
        read_workspace(small)
    assert words in str(caught.value)


def test_any_value_replaced_by_junk_is_read_or_refused_with_a_message(small):
    def slots(node):
        for key in list(node)[:4] if isinstance(node, dict) else range(min(len(node), 2)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from slots(node[key])

    refused = 0
    for node, key in list(slots(small)):
        original = node[key]
        for node[key] in (None, [], {}, [[]], True):
            try:
                read_workspace(small)
            except InputError:
                refused += 1
        node[key] = original
    assert refused > 200


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s: background(s)["modifiers"].append(background(s)["modifiers"][0]), "applies once"),
        (settings(name="bkg_norm_2", fixed=True), "have no effect"),
    ],
)
def test_what_is_superfluous_gets_pyhfs_value_and_a_warning(small, change, words):
    change(small)
    with pytest.warns(HepuqWarning, match=words):
        ours = read_workspace(small)
    theirs, data = pyhf_model(small)
    point = ours.model.point({"bkg_norm": 0.5})
    expected = -2 * theirs.logpdf([point[ours.model.index(name)] for name in theirs.config.par_names], data)[0]
    assert ours.model.twice_nll(point, ours.data) == pytest.approx(expected, abs=1e-6)


def test_a_measurement_is_chosen_by_name(small):
    small["measurements"].append({"name": "other", "config": {"poi": "bkg_norm", "parameters": []}})
    assert (read_workspace(small).poi, read_workspace(small, measurement="other").poi) == ("mu", "bkg_norm")
    with pytest.raises(InputError, match="Choose from 'measurement', 'other'"):
        read_workspace(small, measurement="third")


@pytest.fixture
def published(small):
    """A background-only workspace and a patchset with two signals."""
    signal = small["channels"][0]["samples"].pop(0)
    patches = [
        {
            "metadata": {"name": f"times_{factor}", "values": [factor]},
            "patch": [{"op": "add", "path": "/channels/0/samples/0", "value": signal | {"data": [factor] * 10}}],
        }
        for factor in (1, 2)
    ]
    metadata = {"references": {"hepdata": "ins1234567"}, "description": "", "labels": ["factor"]}
    metadata["digests"] = {"sha256": pyhf.utils.digest(small)}
    return small, {"metadata": metadata, "patches": patches, "version": "1.0.0"}


def test_patches_and_patchsets_apply_as_in_pyhf(published):
    workspace, patchset = published
    before = copy.deepcopy(published)
    direct = read_workspace(dict(pyhf.PatchSet(patchset).apply(workspace, "times_2"))).model
    for options in ({"patches": [patchset], "patch_name": "times_2"}, {"patches": [patchset["patches"][1]["patch"]]}):
        model = read_workspace(workspace, **options).model
        np.testing.assert_array_equal(model.expected(model.initial), direct.expected(direct.initial))
    assert published == before


def test_patch_mistakes_are_explained(published):
    workspace, patchset = published
    for changes, options, words in [
        ({}, {"patches": [patchset]}, "times_1, times_2"),
        ({}, {"patches": [patchset], "patch_name": "times_3"}, "no patch 'times_3'"),
        ({}, {"patch_name": "times_1"}, "needs a patchset"),
        ({"observations": []}, {"patches": [patchset], "patch_name": "times_1"}, "another workspace"),
        ({}, {"patches": [[{"op": "remove", "path": "/channels/4"}]]}, "operation 1 does not fit"),
        ({}, {"patches": [[3]]}, "operation 1 does not fit"),
        ({}, {"patches": [workspace]}, "neither a JSON patch"),
    ]:
        with pytest.raises(InputError, match=words):
            read_workspace(workspace | changes, **options)


@pytest.mark.parametrize(("content", "words"), [(None, "cannot be read"), (b"{\n,", "w.json:2"), (b"\x8b\xff", "text")])
def test_an_unreadable_file_is_named(tmp_path, content, words):
    if content:
        (tmp_path / "w.json").write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_workspace(tmp_path / "w.json")
