"""The libraries on plain arrays: scores that are not odd, calibration, and the arrays that people hold."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from hepuq import HepuqWarning, InputError, bayes, models, uncertainty as uq
from hepuq.symmetry import Layout, Slots, information

pd = pytest.importorskip("pandas")


def odd_events(rng, n=20_000):
    x = rng.normal(size=(n, 2))
    band = x[:, :1] + [-1, 1]
    return x, uq.Scored(np.arange(n), x[:, 0], x.sum(axis=1), None, np.abs(x), np.abs(x[:, 1]) > 1, band)


def fitted(events, conformal="quantile", **options):
    return uq.Pipeline("odd", conformal=conformal).fit(events, trained_on=[], **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"scores": x[:, 0] + 0.5 * x[:, 1] ** 2}, "scores are not odd"),
        (lambda x: {"scores": x[:, 0] + 0.1}, "scores are not odd"),
        (lambda x: {"scores": x[:, 0] * np.where(x[:, 0] > 0, 1.3, 1)}, "scores are not odd"),
        (lambda x: {"scores": x[:, 0] + 0.3 * (np.abs(x[:, 1]) - 0.8)}, "depends on column"),
        (lambda x: {"features": x}, "depends on column 0"),
        (lambda x: {"categories": np.where(x.sum(axis=1) > 0, "left", "right")}, "depends on the categories"),
        (lambda x: {"quantiles": x[:, :1] + [-1, 2]}, "quantiles are not odd"),
    ],
)
def test_an_odd_pipeline_refuses_what_would_fake_an_asymmetry(rng, change, message):
    x, events = odd_events(rng)
    assert fitted(events).conformal.guarantee.kind == "finite_sample"
    with pytest.raises(InputError, match=message):
        fitted(replace(events, **change(x)))


@pytest.mark.parametrize("function", [uq.Calibration.fit, uq.reliability])
def test_an_odd_calibration_needs_an_odd_score_or_events_that_are_declared_asymmetric(rng, function):
    f = rng.normal(0.3, 1, 3000)
    with pytest.raises(InputError, match=r"not odd.*symmetric=False"):
        function(f, f, kind="odd")
    assert function(f, f, kind="odd", symmetric=False)


def test_odd_scores_pass_with_few_events_wild_weights_copies_and_rounding(rng):
    for n in rng.integers(30, 500, 300):
        f, w = rng.standard_t(2, n).round(1), rng.lognormal(0, 2, n) * rng.choice([1, -1], n, p=[0.75, 0.25])
        w[0] += max(1 - w.sum(), 0)
        assert uq.reliability(np.where(f == 0, 1e-17, f), f, w, kind="odd").ece < 1e-9
    events = odd_events(rng, 3000)[1]
    assert fitted(uq.Scored.joined([events] * 20), "absolute").gate


@pytest.mark.parametrize("truth", [lambda p: 0.5 + 0 * p, lambda p: 0.45 + 0.1 * p, lambda p: 0.2 + 0.6 * p, np.sqrt])
def test_the_default_calibration_is_not_pinned_to_0_and_1(rng, truth):
    p, at = rng.random(20_000), np.array([0.01, 0.1, 0.9, 0.99])
    calibration = uq.Calibration.fit(p, rng.random(20_000) < truth(p), kind="probability")
    assert calibration(at) == pytest.approx(truth(at), abs=3 * 0.014)  # the error of a bin


@pytest.mark.parametrize("method", ["centered_isotonic", "isotonic"])
@pytest.mark.parametrize("kind", ["probability", "value", "odd"])
def test_a_reversed_score_is_turned_round(rng, kind, method):
    p, at = rng.random(20_000), np.array([0.1, 0.3, 0.9])
    centre = 0.5 * (kind == "odd")
    with pytest.warns(HepuqWarning, match="reversed"):
        calibration = uq.Calibration.fit(p - centre, (rng.random(20_000) > p) - centre, kind=kind, method=method)
    assert calibration(at - centre) == pytest.approx(1 - at - centre, abs=0.05)


@pytest.mark.parametrize(("share", "weight"), [(0.001, 1), (0.5, 0.001)])
def test_a_rare_signal_is_calibrated(rng, share, weight, tmp_path):
    signal, at = rng.random(500_000) < share, np.array([0.9, 0.95, 0.99])
    score = expit(2 * rng.normal(2 * signal, 1) - 2)
    uq.Calibration.fit(score, signal, np.where(signal, weight, 1), kind="probability").save(tmp_path)
    # The highest bin has 67 signal events, for an error of 12%.
    assert uq.Calibration.load(tmp_path)(at) == pytest.approx(expit(logit(at) + logit(0.001)), rel=0.3)


def test_scores_of_exactly_0_and_1_get_their_frequency(rng):
    p = rng.integers(0, 11, 20_000) / 10
    calibration = uq.Calibration.fit(p, rng.random(20_000) < 0.1 + 0.8 * p, kind="probability")
    assert calibration([0, 1]) == pytest.approx([0.1, 0.9], abs=3 * 0.007)


LAYOUT = Layout((Slots("lep", 1),))
COUNTS, LABELS = np.arange(120) * 7 % 50 + 1, (np.arange(120) * 7 % 50 + np.arange(120) % 30 > 38) * 1


def line(x, y, w):
    slope = np.polyfit(np.asarray(x, dtype=float).reshape(-1), y, 1)[0]
    return lambda new: slope * np.asarray(new, dtype=float).reshape(-1, 1)


def piped(f, y):
    fit = uq.Pipeline("value", "temperature", None, "normalized", held_out=0.3, test=0, cl=0.5).fit
    return (
        fit(uq.Scored(np.arange(120), f, y, f, f), trained_on=[])
        .assess(uq.Scored(np.arange(120), f, features=f))
        .intervals.upper
    )


def trained(f, y):
    network = torch.nn.Module()
    network.prepare, network.body = lambda x: x.float().reshape(-1, 1), torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.body.weight)
    return models.fit(network, models.Examples(f, y, f), training=models.Training(epochs=2)).best.loss


CALLS = {
    "Calibration": lambda f, y: uq.Calibration.fit(f, y, f, kind="logit")(f),
    "reliability": lambda f, y: uq.reliability(f, y, f, kind="value").ece,
    "Gate": lambda f, y: uq.Gate.fit(f, f, efficiency=0.5)(f),
    "Novelty": lambda f, y: uq.Novelty.fit(f, f, classes=y)(f),
    "auroc": lambda f, y: uq.auroc(f, y, f, f),
    "ConformalIntervals": lambda f, y: uq.ConformalIntervals.fit(f, y, f, categories=y)(f, categories=y).lower,
    "ConformalSets": lambda f, y: uq.ConformalSets.fit(y, y, f)(y).covers(y),
    "CrossConformal": lambda f, y: uq.CrossConformal.fit(f, y, f, folds=y).scores,
    "refit_intervals": lambda f, y: uq.refit_intervals(line, f, y, f, f, folds=2).upper,
    "DensityRatio": lambda f, y: uq.DensityRatio.fit(f, f, f)(f),
    "DriftReference": lambda f, y: uq.DriftReference.fit(f, f, names=["f"])(f, f, periods=y)[0].p_value,
    "error_rates": lambda f, y: uq.error_rates(y, y, f, groups=y, replicas=2)[0].false_positive.upper,
    "Pipeline": piped,
    "Dataset": lambda f, y: uq.Dataset(np.ones((120, 1)), y, f).counts,
    "fit": trained,
    "information": lambda f, y: information(f, f, y, parity="even").value,
    "update": lambda f, y: bayes.Beta().update(y, f).b,
    "update_weighted": lambda f, y: bayes.Beta().update_weighted(y, f).b,
    "Gamma": lambda f, y: bayes.Gamma().update(y, f).cdf(y).ravel(),
    "expected_utility": lambda f, y: bayes.expected_utility(f, lambda x: -x),
    "working_point": lambda f, y: bayes.working_point(f, y, f, processes=y).utility,
}
HOLDERS = {
    "unsigned": lambda a: a.astype(np.uint8),
    "column": lambda a: a[:, None],
    "nothing masked": np.ma.array,
    "gradient": lambda a: torch.tensor(a, dtype=torch.float32, requires_grad=True),
    "series": lambda a: pd.Series(a, index=np.arange(len(a))[::-1]),
    "frame": lambda a: pd.DataFrame({"f": a}, index=np.arange(len(a))[::-1]),
    "awkward": ak.Array,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_holder_of_numbers_gives_the_same_and_a_mask_is_refused(call):
    expected = call(COUNTS, LABELS)
    for name, hold in HOLDERS.items():
        assert call(hold(COUNTS), hold(LABELS)) == pytest.approx(expected), name
    with pytest.raises(InputError, match="masked"):
        call(np.ma.masked_equal(COUNTS, 8), LABELS)


@pytest.mark.parametrize("cl", [np.float32(0.8), torch.tensor(0.8)])
def test_a_float32_level_moves_no_rank(cl, tmp_path):
    assert uq.Gate.fit(range(1, 10), efficiency=cl).threshold == 8
    uq.ConformalIntervals.fit(np.zeros(9), range(1, 10), cl=cl).save(tmp_path)
    assert uq.ConformalIntervals.load(tmp_path)([0]).upper == 8
    assert uq.ConformalSets.fit(np.linspace(0.1, 0.9, 9), np.ones(9), cl=cl).guarantee.coverage == 0.8
    assert bayes.Beta(np.uint8(200), np.uint8(100)).interval(cl) == bayes.Beta(200, 100).interval(0.8)


def test_a_model_gets_data_frames_and_columns_are_matched_by_name(rng):
    frame = pd.DataFrame({"pt": np.arange(50.0), "eta": rng.normal(size=50)}, index=np.arange(50)[::-1])
    swapped = frame[["eta", "pt"]]

    def train(x, y, w):
        return lambda new: new["pt"]

    assert uq.refit_intervals(train, frame, frame["pt"], frame[3:4]).upper == 3
    assert uq.full_conformal(train, frame, frame["pt"], swapped[3:4], candidates=[3, 4]).members.tolist() == [[1, 0]]
    for piece in (uq.Novelty.fit(frame), uq.DensityRatio.fit(frame, swapped + 1)):
        assert np.array_equal(piece(swapped), piece(frame))
    events = uq.Scored(np.arange(50), frame["pt"], features=frame)
    gate = uq.Pipeline("value", None, efficiency=0.5, held_out=0.3).fit(events, trained_on=[])
    rows = frame["pt"] > 9
    assert np.array_equal(gate.gate_scores(replace(events, features=swapped)[rows]), gate.gate_scores(events)[rows])
    assert not uq.DriftReference.fit(frame, names=frame.columns)(swapped, periods=np.zeros(50))[0].drifted


def test_a_layout_takes_unsigned_numbers_and_masked_objects():
    px = np.ma.masked_equal([[3], [999]], 999)
    x = LAYOUT.pack({"lep": {"px": px, "py": px + 1}})
    assert x[:, :3].tolist() == [[1, 3, 4], [0, 0, 0]]
    assert LAYOUT.image(x.astype(np.uint8), "cp")[0, 1] == -3
    with pytest.raises(InputError, match=r"lep\.py is masked"):
        LAYOUT.pack({"lep": {"px": px.data, "py": px}})
    network = models.Network(LAYOUT, models.Architecture("cp", hidden=(4,)))
    for held in (torch.tensor(x, requires_grad=True), pd.DataFrame(x, columns=LAYOUT.columns).iloc[:, ::-1]):
        assert np.array_equal(network.score(held), network.score(x))


def test_a_category_that_is_clearly_negative_is_refused():
    with pytest.raises(InputError, match="subtracted"):
        bayes.Beta().update_weighted([1] * 100 + [0] * 40, [1] * 100 + [-1] * 40)
