"""Events get the weight that the user meant, the same in the cutflow and in the regions, or the config is refused."""

import itertools

import numpy as np
import pytest

POINTS = [{}, {"c": 1}, {"c": -1}]
TERMS = {"terms": {"sm": 0.1, "c": "0.01*x", "c^2": "0.001*x*x"}}
FIT = {"observables": {"x": {"expression": "x"}}, "inference": {"parameters": ["c"]}}
RUNS = {"files": "in.root", "cross_section": 1, "sum_of_weights": "runs"}


@pytest.fixture
def yields(cutflow):
    """The weight of one sample in the last row of its cutflow and in its region, which must agree; or the refusal."""

    def count(sample, **config):
        luminosity = {"luminosity": 1} if "cross_section" in sample else {}
        found = cutflow({"samples": {"s": {"files": "in.root", **sample}}, **luminosity, **config})
        if found.status:
            assert found.status == 2
            return found.error
        weight = found.results["samples"]["s"][-1]["weight"]
        assert found.results["details"]["s"]["regions"]["signal"]["weight"] == pytest.approx(weight)
        return pytest.approx(weight)

    return count


def rate(c, x):
    return (1 + 0.1 * c * x) ** 2 + 0.01 * c * c


@pytest.mark.parametrize("form", ["ratios", "weights", "weights alone"])
def test_only_orders_with_the_generated_point_in_place_pass(write, yields, rng, form):
    x, w = rng.normal(size=200), rng.choice([-2.0, 2.0], 200, p=[0.2, 0.8])
    factor = 1 if form == "ratios" else w
    write("in.root", Events={"w": w} | {f"r{i}": factor * rate(c, x) for i, c in enumerate((0, 1, -1))})
    for order in itertools.permutations(range(3)):
        eft = {form.split()[0]: [f"r{i}" for i in order], "points": POINTS}
        found = yields({"eft": eft} | ({} if form == "weights alone" else {"weight": "w"}))
        assert found == w.sum() if order[0] == 0 else "eft.points" in found and "generated_at" in found


def test_a_sample_generated_elsewhere_says_so(write, yields, rng):
    x = rng.normal(size=200)
    ratios = np.stack([rate(c, x) / rate(10, x) for c in (0, 10, -10)], axis=1)
    write("in.root", Events={"x": x, "r": ratios.tolist()})
    sample = {"eft": {"ratios": "r", "points": [{}, {"c": 10}, {"c": -10}]}, "cross_section": 1}
    sample |= {"sum_of_weights": "events"}
    assert "`generated_at: {c: 10}`" in yields(sample)
    assert yields(sample | {"generated_at": {"c": 10}}) == 1000 * ratios[:, 0].mean()
    assert "not as {c: -10}" in yields(sample | {"generated_at": {"c": -10}})


def test_events_that_are_not_selected_need_no_eft_weights(write, yields):
    write("in.root", Events={"x": [1.0, -1.0], "r": [[1.0, 1.3, 0.9], []]})
    assert yields({"eft": {"ratios": "r", "points": POINTS}}, selection={"x": "x > 0"}) == 1


def test_a_negative_square_shows_a_wrong_order(write, yields, rng):
    x = rng.normal(size=200)
    write("in.root", Events={f"r{c}": rate(c, x) for c in range(3)})
    eft = {"ratios": ["r0", "r1", "r2"], "points": [{}, {"c": 1}, {"c": 2}]}
    assert yields({"eft": eft}) == 200
    assert "c^2 is negative" in yields({"eft": eft | {"ratios": ["r0", "r2", "r1"]}})


def test_an_odd_coefficient_that_changes_the_rate_shows_a_wrong_order(write, yields, rng):
    x, pairs = rng.normal(size=300), [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1)]
    write("in.root", Events={"x": x, "r": [[abs(1 + 0.1 * (o * (v + 1j) + e)) ** 2 for o, e in pairs] for v in x]})
    right = {"ratios": "r", "points": [{"o": o, "e": e} for o, e in pairs], "parity": {"o": "odd"}}
    assert yields({"eft": right}, selection={"one side": "x > 0"}) == (x > 0).sum()
    assert "declared CP-odd" in yields({"eft": right | {"points": [{"o": e, "e": o} for o, e in pairs]}})


@pytest.mark.parametrize(
    ("eft", "expected"),
    [
        ({"terms": {"sm": "1e-4", "c": "2e-5"}}, "5e-05 times"),
        ({"weights": ["1", "1.2", "0.9"], "points": POINTS}, "give them as `ratios`"),
        ({"ratios": ["2", "2.4", "1.8"], "points": POINTS}, "give them as `weights`"),
        ({"terms": {"sm": "2.2", "c": "1"}}, 1100),
        ({"terms": {"sm": "0", "c": "1"}}, 0),
    ],
)
def test_eft_weights_are_on_the_scale_of_the_weight_that_normalises_them(write, yields, eft, expected):
    write("in.root", Events={"genWeight": [2.0] * 4}, Runs={"genEventSumw": [8.0]})
    found = yields({**RUNS, "weight": "genWeight", "eft": eft})
    assert expected in found if isinstance(expected, str) else found == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"weight": "sign(genWeight)"}, 1000),
        ({"weight": "genWeight / abs(genWeight)"}, 1000),
        ({"weight": "genWeight * 0.3"}, 300),
        ({"weight": "corrected"}, 950),
        ({"weight": "abs(genWeight)"}, "other signs"),
        ({"weight": "0.5 * sign(genWeight)"}, "no multiple of it"),
        ({"eft": {"terms": {"sm": "sign(genWeight) / 7", "c": "1"}}}, "no multiple of it"),
    ],
)
def test_runs_normalises_only_the_weight_that_it_sums(write, yields, settings, expected):
    weights = np.array([300.0, 300, -300, 300])
    columns = {"genWeight": weights, "corrected": weights * [0.9, 1.1, 1, 0.9]}
    write("in.root", Events=columns, Runs={"genEventSumw": [600.0]})
    found = yields(RUNS | settings)
    assert expected in found if isinstance(expected, str) else found == expected


def test_a_sum_of_weights_that_cannot_be_one_is_refused(write, yields):
    write("in.root", Events={"w": np.full(100, 300.0), "jet_sf": [[1.0], []] * 50})
    assert "no count" in yields({"weight": "w", "cross_section": 1, "sum_of_weights": 1000})
    partial = {"weight": "w * jet_sf[0]", "cross_section": 1, "sum_of_weights": "events"}
    assert "no value in 50 events" in yields(partial, selection={"jet": "len(jet_sf) > 0"})


def test_generator_weights_that_differ_are_not_left_out_unasked(write, yields):
    write("in.root", Events={"genWeight": [3.0, 3.0, -3.0], "x": [1.0, 2.0, 3.0]})
    sample = {"cross_section": 3, "sum_of_weights": "events"}
    assert "Add `weight: genWeight`" in yields(sample)
    assert yields(sample | {"weight": 1}, selection={"x": "x < 3"}) == 2000


def test_a_luminosity_must_scale_every_simulated_sample(write, yields, samples):
    write("in.root", Events={"x": [1.0, 2.0]})
    assert "luminosity_in_weights" in yields({"eft": TERMS}, luminosity=138)
    assert "luminosity_in_weights" in yields({"luminosity": 59})
    assert yields({"eft": TERMS}, luminosity=138, luminosity_in_weights=True) == 0.2
    assert yields({"luminosity_in_weights": True}, luminosity=138) == 2
    assert yields({"data": True}, luminosity=138) == 2
    lhe = {"files": str(samples / "ttbar_dilepton_300.lhe.gz")}
    assert "cross_section: file" in yields(lhe, luminosity=138)
    assert yields(lhe | {"cross_section": "file"}, luminosity=138) == 3_244_973


@pytest.mark.parametrize(
    ("second", "status"),
    [
        ({"weight": 0.1}, 2),
        ({"eft": {"terms": {"sm": 0.1, "c": "0.01*x"}}}, 2),
        ({"eft": TERMS}, 0),
        ({"eft": {"terms": {"sm": 0, "c": "x"}}}, 0),
        ({"weight": 0.1, "process": "other"}, 0),
    ],
)
def test_all_samples_of_a_process_follow_its_coefficients(write, cutflow, second, status):
    write("2017.root", Events={"x": [1.0]})
    write("2018.root", Events={"x": [2.0]})
    years = {"y2017": {"eft": TERMS}, "y2018": second}
    samples = {name: {"files": f"{name[1:]}.root", "process": "top", **own} for name, own in years.items()}
    found = cutflow({"samples": samples, **FIT})
    assert (found.status, found.refused("samples.y2018", "`process` of its own")) == (status, status == 2)


def test_an_odd_observable_needs_the_parity_of_the_coefficient(write, run):
    write("in.root", Events={"x": [1.0, -1.0]})
    odd = {"observables": {"x": {"expression": "x", "parity": "odd"}}}
    found = run({"samples": {"s": {"files": "in.root", "eft": TERMS}}, **FIT, **odd})
    assert found.refused("samples.s.eft", "parity: {c: odd}")


@pytest.mark.parametrize("more", [{}, {"tree": "Events", "skip_unreadable": True}, {"fraction": 0.5}])
@pytest.mark.parametrize("trees", [{}, {"Events": {"run": np.zeros(0, np.int32)}}])
def test_a_skim_that_kept_nothing_keeps_its_sum_of_weights(write, yields, trees, more):
    write("full.root", Events={"genWeight": np.ones(4), "x": np.ones(4)}, Runs={"genEventSumw": [10.0]})
    write("empty.root", **trees, Runs={"genEventSumw": [10.0]})
    assert yields(RUNS | {"files": "*.root", "weight": "genWeight", **more}, selection={"x": "x > 0"}) == 200


def test_a_file_with_events_in_another_tree_or_with_no_tree_is_not_empty(write, yields):
    write("full.root", Events={"x": np.ones(4)})
    write("other.root", reco={"x": np.ones(4)})
    write("crashed.root")
    assert "no tree 'Events'" in yields({"files": ["full.root", "other.root"], "tree": "Events"})
    assert "crashed.root" in yields({"files": ["full.root", "crashed.root"]})
