import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from hepuq import InputError
from hepuq.uncertainty import Calibration, CrossConformal, DriftReference, FittedPipeline, Gate, Pipeline, Scored
from hepuq.uncertainty._weights import average

N = 40000


def sample(kind, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    size, side = rng.normal(shift, 1, N), rng.normal(size=N)
    y = rng.random(N) < expit(side * np.exp(size)) if kind == "logit" else side + rng.normal(0, np.exp(size / 2))
    return Scored(
        np.arange(N) + seed * N,
        3 * side,
        y,
        np.where(rng.random(N) < 0.1, -1.0, 1.0),
        np.c_[size, np.abs(side)],
        (size > 0) * 1,
        np.c_[side - 1, side + 1],
    )


def fit(pipeline, events, **options):
    roles = pipeline.roles(events.ids)
    return pipeline.fit(events, trained_on=events.ids[roles == "train"], **options), events[roles == "test"]


@pytest.mark.parametrize(
    ("kind", "conformal"),
    [("odd", "absolute"), ("odd", "normalized"), ("value", "quantile"), ("logit", "hinge"), ("logit", "adaptive")],
)
def test_the_gate_passes_its_efficiency_and_the_survivors_are_covered(kind, conformal, tmp_path):
    fitted, test = fit(Pipeline(kind, conformal=conformal, efficiency=0.8), sample(kind))
    result = fitted(test)
    covered = (result.sets or result.intervals).covers(test.targets)
    # The fit has half as many events as the test, so the two together have sqrt(3) times the test's error.
    for measured, expected in (
        (average(~result.gated, test.weights), 0.8),
        (average(covered[~result.gated], test.weights[~result.gated]), 0.9),
    ):
        assert abs(measured.value - expected) < 3 * np.sqrt(3) * measured.error
    assert covered[result.gated].all()
    fitted.save(tmp_path)
    again = FittedPipeline.load(tmp_path)(test)
    assert np.array_equal(again.scores, result.scores)
    assert np.array_equal((again.sets or again.intervals).covers(test.targets), covered)


def test_learnt_widths_even_out_the_coverage():
    events, gaps = replace(sample("odd"), categories=None), {}
    for score in ("absolute", "normalized"):
        fitted, test = fit(Pipeline("odd", conformal=score), events)
        hard = test.features[:, 0] > 1
        coverage = average(fitted(test).intervals.covers(test.targets)[hard], test.weights[hard])
        gaps[score] = abs(coverage.value - 0.9) / coverage.error
    assert gaps["normalized"] < 4 < 10 < gaps["absolute"]


def test_the_shortest_intervals_of_skewed_errors_are_those_of_the_formula():
    rng = np.random.default_rng(0)
    size = rng.uniform(1, 3, N)
    events = Scored(np.arange(N), size, size * rng.exponential(size=N))
    widths, tails = {}, np.outer(size, -np.log([0.95, 0.05]))
    for score, quantiles in (("normalized", None), ("shortest", None), ("shortest", tails)):
        fitted, test = fit(Pipeline("value", None, None, score, held_out=0.3), replace(events, quantiles=quantiles))
        found = fitted(test).intervals
        widths[score] = max(widths.get(score, 0), np.mean((found.upper - found.lower) / test.scores))
    # From the 1% to the 91% quantile of the exponential, and 1 +- (its 90% quantile - 1).
    error = 2 * np.sqrt(0.09 / 12000) / 0.1  # of twice that quantile
    assert widths == pytest.approx({"shortest": np.log(0.99 / 0.09), "normalized": 2 * np.log(10) - 2}, abs=3 * error)
    assert widths["shortest"] < widths["normalized"] - 3 * error


def test_with_halves_no_event_sets_its_own_threshold_and_slices_must_be_even():
    pipeline, events = Pipeline("odd", None, None, "absolute"), sample("odd")[np.arange(N) < 3000]
    events = replace(events, weights=None, categories=None, slices={"hard": events.features[:, 0] > 1})
    roles = np.where(events.ids < 10, "train", "conformal")

    def upper(targets):
        fitted = pipeline.fit(replace(events, targets=targets), trained_on=[], roles=roles, halves=True)
        return fitted(events[events.ids >= 10]).intervals.upper

    before = upper(events.targets)
    margin = np.round(before - events.scores[10:], 9)
    own = np.r_[np.zeros(10, bool), margin == margin[0]]  # the events of one half and one slice
    moved = upper(events.targets + 100 * own) != before
    assert moved.any() and not moved[own[10:]].any()
    with pytest.raises(InputError, match="depends on the slice 'up'"):
        pipeline.fit(replace(events, slices={"up": events.scores > 0}), trained_on=[])


def test_coverage_can_be_aimed_at_a_shifted_sample():
    pipeline, events = Pipeline("odd", gate=None, conformal="absolute"), replace(sample("odd"), categories=None)
    new = replace(sample("odd", seed=2, shift=0.8), categories=None)
    aimed, plain = fit(pipeline, events, shift_to=sample("odd", seed=1, shift=0.8))[0], fit(pipeline, events)[0]
    error = np.sqrt(0.09 * 4 / 2560)  # N_eff of the fit, which the ratio lowers about fourfold in the tail
    assert abs(average(aimed(new).intervals.covers(new.targets), new.weights).value - 0.9) < 3 * error
    assert average(plain(new).intervals.covers(new.targets), new.weights).value < 0.9 - 5 * error


@pytest.mark.parametrize("calibration", ["temperature", "histogram", "isotonic", "centered_isotonic"])
@pytest.mark.parametrize(("gate", "conformal"), [("mahalanobis", "normalized"), ("knn", "quantile")])
def test_a_mirror_image_gets_exactly_the_mirror_result(calibration, gate, conformal):
    events = sample("odd")[np.arange(N) < 8000]
    fitted, test = fit(Pipeline("odd", calibration, gate, conformal, efficiency=0.9), events)
    backwards = np.arange(len(test.ids))[::-1]
    image = replace(test, scores=-test.scores, quantiles=-test.quantiles)[backwards]
    result, mirrored = fitted(test), fitted(image)
    assert result.gated.any()
    assert np.array_equal(result.scores, -mirrored.scores[backwards])
    assert np.array_equal(result.gate_scores, mirrored.gate_scores[backwards])
    assert np.array_equal(result.intervals.lower, -mirrored.intervals.upper[backwards])


def test_roles_follow_the_id_and_the_seed():
    ids = np.arange(N)
    roles = Pipeline("odd").roles(ids)
    assert np.array_equal(Pipeline("odd").roles(ids[::-1]), roles[::-1])
    assert (Pipeline("odd", seed=1).roles(ids) != roles).mean() > 0.5
    for role, share in {"calibrate": 0.1, "gate": 0.1, "conformal": 0.0, "test": 0.2, "train": 0.6}.items():
        assert abs((roles == role).mean() - share) <= 4 * np.sqrt(share * (1 - share) / N)


def test_leaks_are_refused():
    pipeline, events = Pipeline("odd", conformal="absolute"), sample("odd")
    roles = pipeline.roles(events.ids)
    for role in ("calibrate", "gate", "conformal", "test"):
        with pytest.raises(InputError, match=f"1 events, .* both roles '{role}' and 'train'"):
            pipeline.fit(events, trained_on=events.ids[roles == role][:1])
    with pytest.raises(InputError, match="both roles 'calibrate' and 'gate'"):
        pipeline.fit(replace(events, ids=events.ids // 2), trained_on=[], roles=roles)
    fitted, test = fit(pipeline, events, model="epoch 10")
    with pytest.raises(InputError, match="were used to train or fit"):
        fitted(events[roles == "gate"], model="epoch 10")
    with pytest.raises(InputError, match="set for the model 'epoch 10'"):
        fitted(test, model="epoch 11")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gate": "energy"}, "needs a classifier's logits"),
        ({"conformal": "hinge"}, "for a regression"),
        ({"held_out": 0.5}, "lower them"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Pipeline("odd", **options)


@pytest.mark.filterwarnings("ignore:.*too few")
def test_other_pieces_survive_storage(tmp_path):
    x = np.arange(50.0)
    Gate.fit(x).save(tmp_path / "gate")
    assert Gate.load(tmp_path / "gate") == Gate.fit(x)
    reference = DriftReference.fit(x, names=["x"])
    reference.save(tmp_path / "drift")
    assert DriftReference.load(tmp_path / "drift")(x + 9, periods=x * 0) == reference(x + 9, periods=x * 0)
    cross, models = CrossConformal.fit(0 * x, x, folds=x % 2), [np.sin, np.cos]
    cross.save(tmp_path / "cross")
    assert np.array_equal(
        CrossConformal.load(tmp_path / "cross").intervals(models, x).upper, cross.intervals(models, x).upper
    )


def test_a_wrong_damaged_or_newer_file_is_refused(tmp_path):
    Calibration.fit([1, 2], [1, 2], kind="value").save(tmp_path)
    with pytest.raises(InputError, match="holds a Calibration, not a Gate"):
        Gate.load(tmp_path)
    (tmp_path / "arrays.npz").write_bytes((tmp_path / "arrays.npz").read_bytes()[:100])
    with pytest.raises(InputError, match="no readable Calibration"):
        Calibration.load(tmp_path)
    (tmp_path / "fitted.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        Calibration.load(tmp_path)
