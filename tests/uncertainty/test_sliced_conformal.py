import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats
from scipy.optimize import linprog

from hepuq import HepuqWarning, InputError
from hepuq.uncertainty import ConformalIntervals, ConformalSets, Ranges

quiet = pytest.mark.filterwarnings("ignore:Too few calibration events")


def named(masks):
    return {str(j): mask for j, mask in enumerate(masks.T)}


def thresholds(scores, masks, new, weights=None, **options):
    fitted = ConformalIntervals.fit(0 * scores, scores, weights, slices=named(masks), **options)
    return fitted(np.zeros(len(new)), slices=named(new)).upper


def by_linear_program(scores, masks, new, w, cl, bound):
    """The definition: the fit at a new event whose score is far above the others."""
    phi, w = np.c_[np.ones(len(masks) + 1), np.r_[masks, [new]]], np.r_[w, bound]
    far = 1e4
    found = linprog(-np.r_[scores, far], A_eq=phi.T, b_eq=np.zeros(phi.shape[1]), bounds=np.c_[(cl - 1) * w, cl * w])
    fit = -phi[-1] @ found.eqlin.marginals
    return np.inf if fit > far / 2 else max(fit, 0)


def overlapping(x):
    return Ranges("a", (-1, 0, 1))(x[:, 0]) | Ranges("b", (-1, 1))(x[:, 1]) | {"corner": x.sum(axis=1) > 1.5}


@quiet
@settings(max_examples=15, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([25, 90, 600]), st.booleans(), st.booleans())
def test_thresholds_equal_those_of_a_linear_program(seed, n, weighted, tied):
    rng, cl = np.random.default_rng(seed), 0.81373  # a level at which no two thresholds are equally good
    masks = rng.random((n + 3, 5)) < [0.1, 0.3, 0.5, 0.5, 0.9]
    masks = np.c_[masks, ~masks[:, 2]]
    scores = rng.exponential(1 + masks[:n] @ np.arange(6))
    scores, w = scores.round() if tied else scores, rng.uniform(0.1, 2, n) if weighted else np.ones(n)
    expected = [by_linear_program(scores, masks[:n], new, w, cl, w.max()) for new in masks[n:]]
    assert thresholds(scores, masks[:n], masks[n:], w, cl=cl, weight_bound=w.max()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_slices_that_do_not_overlap_are_mondrian_categories(weighted):
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2], [99, 19, 500])
    scores, w = rng.exponential(1 + group), rng.uniform(0.8, 1, 618) * 0.01**group if weighted else None
    expected = ConformalIntervals.fit(0 * scores, scores, w, categories=group)([0, 0, 0], categories=[0, 1, 2]).upper
    assert thresholds(scores, np.eye(3)[group], np.eye(3), w) == pytest.approx(expected, rel=1e-7)


@quiet
@pytest.mark.parametrize("weighted", [False, True])
def test_leaving_out_each_event_in_turn_covers_every_slice_of_any_sample(weighted):
    # This is the theorem without chance: by exchangeability, each event is as likely as any to be the new one.
    rng, n, cl = np.random.default_rng(3), 70, 0.7
    x, w = rng.normal(size=(n, 2)), rng.uniform(0.1, 1, n) if weighted else np.ones(n)
    scores, masks = rng.exponential(np.exp(x[:, 0])), np.transpose(list(overlapping(x).values()))
    others = ~np.eye(n, dtype=bool)
    ours = [thresholds(scores[k], masks[k], masks[~k], w[k], cl=cl, weight_bound=1).item() for k in others]
    plain = [ConformalIntervals.fit(np.zeros(n - 1), scores[k], w[k], cl=cl)([0]).upper.item() for k in others]
    worst = [(((scores <= limits) * w) @ masks / (w @ masks)).min() for limits in (ours, plain)]
    assert worst[1] < cl <= worst[0]
    assert np.isfinite(ours).mean() > 0.9


@pytest.mark.parametrize(("treat", "covers"), [(np.positive, True), (np.abs, False)])
def test_each_slice_is_covered_with_negative_weights_that_depend_on_the_score(treat, covers):
    # The negative events cancel as many positive ones, so the physical errors are normal, with the width `sigma`.
    rng, shares, w = np.random.default_rng(0), [], treat(np.r_[np.ones(8000), -np.ones(2000)])
    for _ in range(10):
        x, new = rng.normal(size=(10000, 2)), rng.normal(size=(2000, 2))
        y = np.exp(x[:, 0] / 3) * np.r_[rng.normal(size=6000), rng.normal(0, 0.5, 4000)]
        found = ConformalIntervals.fit(0 * y, y, w, slices=overlapping(x))(np.zeros(2000), slices=overlapping(new))
        chance = 2 * stats.norm.cdf(found.upper / np.exp(new[:, 0] / 3)) - 1
        shares.append([chance[rows].mean() for rows in overlapping(new).values()])
    pulls = (np.mean(shares, axis=0) - 0.9) / stats.sem(shares)
    assert np.abs(pulls).max() < 4 if covers else pulls.max() < -4
    assert found.guarantee.kind == ("asymptotic" if covers else "finite_sample") and "each slice" in str(
        found.guarantee
    )


@pytest.mark.parametrize("weights", [[], [1] * 8, [1, -1] * 20, [1, -1] * 100 + [1] * 30, [-1] * 5])
def test_a_slice_with_too_little_weight_gets_infinite_intervals_and_spares_the_others(weights):
    w = np.r_[weights, np.ones(300)]
    masks = np.c_[np.arange(len(w)) < len(weights), np.arange(len(w)) % 3 == 0]
    with pytest.warns(HepuqWarning, match="Too few calibration events in the slice '0'"):
        found = thresholds(np.random.default_rng(0).random(len(w)), masks, np.array([[1, 0], [1, 1], [0, 1]]), w)
    assert np.isinf(found).tolist() == [True, True, False]


def test_an_overlap_or_a_category_that_was_never_seen_gets_an_infinite_interval():
    y, half = np.arange(200.0), np.arange(200) % 2
    assert np.isinf(thresholds(y, np.c_[half, half], np.array([[1, 1], [1, 0]]))).tolist() == [False, True]
    fitted = ConformalIntervals.fit(0 * y, y, slices={"odd": half}, categories=np.where(y < 100, "ee", "emu"))
    with pytest.warns(HepuqWarning, match="category 'mumu'"):
        found = fitted([0, 0, 0], slices={"odd": [1, 1, 1]}, categories=["ee", "emu", "mumu"]).upper
    assert found[0] < 100 < found[1] < found[2] == np.inf


def test_a_result_depends_on_no_other_event_mirrors_exactly_and_survives_storage(tmp_path):
    rng = np.random.default_rng(0)
    x, f, ratio = rng.normal(size=(3000, 2)), rng.normal(size=3000), rng.uniform(0.5, 2, 3000)
    fitted = ConformalIntervals.fit(f, f + rng.normal(0, np.exp(x[:, 0])), slices=overlapping(x), ratio=ratio)
    whole, rows = fitted(f, slices=overlapping(x), ratio=ratio), rng.permutation(3000)[:50]
    fitted.save(tmp_path)
    for some in (rows, rows[:1], rows[:0]):
        backwards = dict(reversed(overlapping(x[some]).items()))
        image = ConformalIntervals.load(tmp_path)(-f[some], slices=backwards, ratio=ratio[some])
        assert np.array_equal(image.upper, -whole.lower[some])


def test_sets_cover_each_class_in_each_slice_with_tied_probabilities():
    rng, n = np.random.default_rng(0), 20000
    x, y = rng.normal(size=(n, 2)), rng.integers(2, size=n)
    p = (1 / (1 + np.exp(-(2 * y - 1) * np.exp(-x[:, 0]) - rng.normal(size=n)))).round(2)

    def pulls(slices):
        fitted = ConformalSets.fit(p[::2], y[::2], by_class=True, slices=slices(x[::2]))
        covered = fitted(p[1::2], slices=slices(x[1::2])).covers(y[1::2])
        parts = [covered[rows & (y[1::2] == k)] for rows in overlapping(x[1::2]).values() for k in (0, 1)]
        return [(part.mean() - 0.9) / np.sqrt(2 * 0.09 / len(part)) for part in parts]

    assert min(pulls(lambda x: None)) < -6 and min(pulls(overlapping)) > -3.5


def test_ranges_share_the_weight_and_keep_rare_values_and_rounded_ones_whole():
    x = np.random.default_rng(0).exponential(size=5000)
    shares = [x[rows].sum() / x.sum() for rows in Ranges.fit("x", x, x, count=4)(x).values()]
    assert shares == pytest.approx([0.25] * 4, abs=0.002)
    assert Ranges.fit("jets", [2] * 500 + [3] + [4] * 500).labels == ["jets < 2.5", "2.5 <= jets < 3.5", "jets >= 3.5"]
    assert Ranges.fit("pT", np.repeat([32.0, 48.0], 50) * (1 + 1e-8 * x[:100])).edges == (40.0,)
    assert Ranges.fit("constant", [1.0, 1.0])([1.0]) == {}


@pytest.mark.parametrize(
    ("fit", "call", "message"),
    [
        ({"a": [1] * 20}, None, "Pass `slices` both"),
        (None, {"a": [1]}, "Pass `slices` both"),
        ({"a": [1] * 20}, {"b": [1]}, "'a' is not both in the fit and here"),
        ({"a": np.arange(20)}, None, "must be true or false"),
        ({"a": [1] * 19}, None, "19 rows for 20 events"),
        (np.ones((20, 2)), None, "dict of conditions"),
    ],
)
def test_bad_slices_are_refused(fit, call, message):
    with pytest.raises(InputError, match=message):
        ConformalIntervals.fit(np.zeros(20), np.ones(20), slices=fit)([0.0], slices=call)


def test_weights_that_rounding_would_hide_are_refused():
    light = np.arange(100) < 50
    with pytest.raises(InputError, match="in the slice '0' are lost in the rounding"):
        thresholds(np.arange(100.0), light[:, None], light[:1, None], np.where(light, 1e-14, 1))
