import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm

from hepuq.core._errors import InputError
from hepuq.models import (
    Architecture,
    CrossEntropy,
    Examples,
    Monotonic,
    Network,
    Pinball,
    SlopeOverWeight,
    SquaredError,
    Training,
    fit,
)
from hepuq.models._kernels import Kernels
from hepuq.symmetry import Feature, Layout, Slots

PLAIN = Layout((), (Feature("u"), Feature("v", cp=-1, mirror=-1)))
QUICK = Training(epochs=4, batch_size=256, learning_rate=0.02, weight_decay=0)
N = 10_000


def network(parity="even", outputs=1, symmetry="full"):
    return Network(PLAIN, Architecture(symmetry, hidden=(16, 16)), parity=parity, outputs=outputs)


def fitted(model, x, target, weight=None, **options):
    fit(model, Examples(x, target, weight), **{"training": QUICK, **options})
    return model.score(x)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def x(rng):
    return rng.normal(size=(N, 2))


def test_it_learns_a_triple_product_from_momenta(draw, rng):
    layout = Layout((Slots("a", 1), Slots("b", 1), Slots("c", 1)))
    x = draw(layout, N)
    vectors = x.reshape(N, 3, -1)[:, :, 1:4]
    truth = np.linalg.det(vectors / np.linalg.norm(vectors, axis=2, keepdims=True))
    score = fitted(Network(layout, Architecture(hidden=(32, 32))), x, truth + rng.normal(0, 0.3, N))
    assert rms(score[:, 0] - truth) < 0.3 * rms(truth)


def test_negative_weights_subtract(x, rng):
    """Half of the events, at target 0, less a quarter, at target 0, leave a mean of 1/2 where |w| gives 1/4."""
    kind = rng.integers(0, 4, N)
    target, weight = 1.0 * (kind == 0), np.where(kind == 3, -1.0, 1.0)
    error = np.sqrt(np.sum((target - 0.5) ** 2)) / weight.sum()
    assert fitted(network(), x, target, weight).mean() == pytest.approx(0.5, abs=4 * error)
    assert fitted(network(), x, target, np.abs(weight)).mean() < 0.5 - 10 * error


def test_taming_a_heavy_tail_sharpens_the_bulk_without_bias(rng):
    x = rng.normal(size=(3 * N, 2))
    size = np.exp(2 * x[:, 0])
    truth = size * x[:, 1]
    target = truth * rng.exponential(size=len(x))  # skewed, so a median or a clipped mean would be too small
    error = np.sqrt(3 / len(x))  # of the slope, when each event is weighted by 1 / size^2

    def slope_and_miss(target, tame_tails):
        score = fitted(network("odd"), x, target, training=replace(QUICK, epochs=2, tame_tails=tame_tails))[:, 0] / size
        return score @ x[:, 1] / (x[:, 1] @ x[:, 1]), rms(score - x[:, 1])

    (slope, miss), (_, untamed_miss) = slope_and_miss(target, True), slope_and_miss(target, False)
    assert slope == pytest.approx(1, abs=4 * error)
    assert miss < untamed_miss / 3
    assert slope_and_miss(target.clip(*np.quantile(target, [0.05, 0.95])), True)[0] < 1 - 8 * error


def test_the_units_of_targets_and_weights_do_not_matter(x):
    target, short = np.sin(x[:, 0]), replace(QUICK, epochs=1, weight_decay=0.1)
    plain = fitted(network(), x, target, training=short)
    scaled = fitted(network(), x, 5e3 + 1e3 * target, np.full(N, 1e-9), training=short)
    np.testing.assert_allclose((scaled - 5e3) / 1e3, plain, atol=5e-3)


def test_a_small_coefficient_is_learnt_beside_a_large_one(x, rng):
    truth = np.column_stack([x[:, 1], 1e-4 * x[:, 1] * np.cos(2 * x[:, 0])])
    score = fitted(network("odd", outputs=2), x, truth * rng.normal(1, 0.5, (N, 2)))
    assert all(rms(score[:, i] - truth[:, i]) < 0.25 * rms(truth[:, i]) for i in range(2))


def test_quantiles_cover_and_never_cross(x, rng):
    loss, model = Pinball((0.1, 0.5, 0.9)), network(outputs=3)
    width = np.exp(x[:, 0] / 2)
    quantiles = loss.predict(fitted(model, x, rng.normal(0, width), loss=loss))
    below = norm.cdf(quantiles / width[:, None]).mean(0)
    np.testing.assert_allclose(below, loss.levels, atol=4 * 0.5 / np.sqrt(N))
    assert (np.diff(loss.predict(model.score(100 * x))) >= 0).all()


@pytest.mark.parametrize("balance", [False, True])
def test_class_probabilities_follow_bayes_rule(rng, balance):
    priors, centres = np.array([0.7, 0.2, 0.1]), np.array([-1.0, 0.0, 1.5])
    labels = rng.choice(3, N, p=priors)
    x = np.column_stack([rng.normal(centres[labels]), rng.normal(size=N)])
    examples, model = Examples(x, labels), network(outputs=3)
    fit(model, examples.balanced() if balance else examples, loss=CrossEntropy(), training=QUICK)
    truth = softmax(norm.logpdf(x[:, :1], centres) + (0 if balance else np.log(priors)), axis=1)
    assert rms(CrossEntropy().predict(model.score(x)) - truth) < 0.03


@pytest.mark.parametrize("outputs", [1, 2])
def test_label_smoothing_caps_the_probability(x, outputs):
    loss, x = CrossEntropy(label_smoothing=0.2), np.sign(x)
    probability = loss.predict(fitted(network(outputs=outputs), x, x[:, 0] > 0, loss=loss))[:, -1]
    assert np.median(probability[x[:, 0] > 0.5]) == pytest.approx(0.9, abs=0.02)


def test_a_set_on_disk_streams_in_mixed_blocks(tmp_path, x):
    np.save(tmp_path / "x.npy", x[np.argsort(x[:, 0])])  # the worst order
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    examples = Examples(mapped, mapped[:, 0], rows=np.arange(1, N, 2))
    blocks = list(examples.blocks(1024, np.random.default_rng(0)))
    assert max(map(len, blocks)) <= 1024
    np.testing.assert_array_equal(np.sort(np.concatenate(blocks)), examples.rows)
    assert all(abs(mapped[block, 0].mean()) < 4 / np.sqrt(200) for block in blocks)  # each has over 200 runs
    model = network()
    fit(model, examples, training=replace(QUICK, block=1024))
    assert rms(model.score(x)[:, 0] - x[:, 0]) < 0.1


def test_early_stopping_keeps_the_best_weights(x, rng):
    noise, model = rng.normal(size=N), network()
    validation = Examples(x, noise, rows=np.arange(40, 1000))
    settings = replace(QUICK, epochs=300, patience=10, schedule="constant")
    history = fit(model, Examples(x[:40], noise[:40]), validation=validation, training=settings)
    assert history.stopped_early
    assert history.best == history.checks[-11] == min(history.checks, key=lambda check: check.validation_loss)
    assert np.mean((model.score(x[40:1000])[:, 0] - noise[40:1000]) ** 2) == pytest.approx(
        history.best.validation_loss, rel=1e-5
    )


def test_checks_and_callbacks_come_when_asked(x):
    steps, checks = [], []
    settings = replace(QUICK, epochs=2, batch_size=1000, check_every=8)
    history = fit(network(), Examples(x, x[:, 0]), training=settings, after_step=steps.append, on_check=checks.append)
    assert steps == list(range(1, 21))
    assert [(check.step, check.epoch) for check in checks] == [(8, 0.8), (16, 1.6), (20, 2.0)]
    assert history.checks == tuple(checks)
    assert not history.stopped_early


def test_the_seed_decides_everything(x):
    def score(seed):
        model = Network(PLAIN, Architecture(hidden=(8,), dropout=0.2))
        return fitted(model, x[:1000], x[:1000, 1], seed=seed)

    np.testing.assert_array_equal(score(1), score(1))
    assert not np.array_equal(score(1), score(2))


@pytest.mark.parametrize("option", [{"augment": ("cp", "beam_exchange", "rotation")}, {"symmetry_penalty": 10.0}])
def test_a_free_network_can_be_taught_the_symmetry(x, option):
    target = x[:, 1] + np.cos(x[:, 0])  # the second term is what the symmetry forbids

    def even_part(**option):
        model = network("odd", symmetry="none")
        score = fitted(model, x, target, training=replace(QUICK, **option))
        assert np.corrcoef(score[:, 0], x[:, 1])[0, 1] > 0.8
        return rms(score + model.score(PLAIN.image(x, "cp"))) / 2

    assert even_part(**option) < 0.1
    assert even_part() > 0.6


def test_the_monotonic_penalty_flattens_a_dip(x):
    grid = np.column_stack([np.linspace(-1.5, 1.5, 100), np.ones(100)])

    def fall(penalty):
        model = network()
        fitted(model, x, x[:, 0] - np.sin(3 * x[:, 0]), penalty=penalty, training=replace(QUICK, epochs=6))
        values = model.score(grid)[:, 0]
        return (np.maximum.accumulate(values) - values).max()

    assert fall(Monotonic("u")) < 0.1 * fall(None)


def test_bad_input_is_named(x):
    spoilt = x.copy()
    spoilt[7, 1] = np.nan
    for examples, options, message in (
        (Examples(spoilt, x[:, 0]), {}, "inputs hold NaN or infinity, first in row 7"),
        (Examples(x, x[:, 0], -np.ones(N)), {}, "no positive total weight"),
        (Examples(x, x), {}, "2 columns, but the network has 1 output"),
        (Examples(x, np.full(N, 2)), {"loss": CrossEntropy()}, "whole numbers from 0 to 1"),
        (Examples(x, x[:, 0]), {"loss": Pinball((0.1, 0.9))}, "2 quantiles, but the network has 1 output"),
        (Examples(x, x[:, 0]), {"training": replace(QUICK, learning_rate=1e12, optimiser="sgd")}, "diverged"),
    ):
        with pytest.raises(InputError, match=message):
            fit(network(), examples, **options)
    with pytest.raises(InputError, match="odd network"):
        fit(network("odd", outputs=2), Examples(x, x[:, 0]), loss=Pinball((0.1, 0.9)))


def test_training_on_the_cpu_leaves_the_gpus_alone(x, monkeypatch):
    for name in ("device_count", "is_available", "get_rng_state", "init", "manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: pytest.fail(f"torch.cuda.{name} was called"))
    for dropout in (0.0, 0.1):
        model = Network(PLAIN, Architecture(hidden=(4,), dropout=dropout))
        fitted(model, x[:300], x[:300, 1], training=replace(QUICK, device="cpu"))


@pytest.mark.parametrize(
    ("symmetry", "parity", "loss", "columns"),
    [
        ("full", "odd", SquaredError(), 2),
        ("cp", "odd", SlopeOverWeight((1.0, 2.0)), 3),
        ("mirror", "even", Pinball((0.2, 0.7)), 1),
        ("none", "even", CrossEntropy(), 1),
        ("none", "odd", SquaredError(), 2),
    ],
)
def test_the_written_out_gradient_is_that_of_autograd(layout, draw, rng, symmetry, parity, loss, columns):
    examples = Examples(draw(layout, 101), rng.integers(0, 2, (101, columns)), rng.uniform(0.5, 2, 101))
    strength = 0.7 * (symmetry == "none")

    def trained(penalty):
        model = Network(layout, Architecture(symmetry, hidden=(7, 6, 5)), parity=parity, outputs=2).double()
        settings = Training(epochs=2, batch_size=40, learning_rate=0.05, tame_tails=True, symmetry_penalty=strength)
        fit(model, examples, loss=loss, training=settings, penalty=penalty)
        return model.score(examples.x)

    np.testing.assert_allclose(trained(None), trained(lambda *_: torch.zeros(())), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("wide", [True, False])
def test_single_precision_gives_that_gradient_with_either_kind_of_vector(layout, draw, monkeypatch, wide):
    monkeypatch.setattr(Kernels, "of", lambda size: Kernels(size, wide=wide))
    x = draw(layout, 301)
    settings = Training(epochs=2, batch_size=160, learning_rate=0.3, optimiser="sgd")
    ours, theirs = (Network(layout) for _ in range(2))
    for model, penalty in ((ours, None), (theirs, lambda *_: torch.zeros(()))):
        fit(model, Examples(x, x[:, 1] * x[:, 8]), training=settings, penalty=penalty)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("factor", [1.0, 1e4])
def test_scores_are_those_of_torch_even_where_units_saturate(layout, draw, factor):
    model, x = Network(layout, Architecture(hidden=(9, 3)), parity="even", outputs=2).double(), draw(layout, 300)
    model.first_layers[0].weight.data *= factor
    np.testing.assert_allclose(model.score(x), model(torch.tensor(x)).detach(), rtol=1e-11, atol=1e-14 * factor)


@pytest.mark.parametrize(("name", "peer"), [("adamw", torch.optim.AdamW), ("sgd", torch.optim.SGD)])
def test_the_updates_are_those_of_torch(x, name, peer):
    ours = torch.nn.Module()
    ours.prepare, ours.body = torch.Tensor.double, torch.nn.Linear(2, 1, bias=False).double()
    theirs, inputs, target = copy.deepcopy(ours.body), torch.tensor(x[:50]), torch.tensor(np.sin(x[:50, :1]))
    settings = Training(epochs=5, learning_rate=0.05, weight_decay=0.3, schedule="constant", optimiser=name)
    fit(ours, Examples(x[:50], target.numpy()), training=settings)
    options = {"momentum": 0.9} if name == "sgd" else {"betas": (0.9, 0.99)}
    optimiser = peer(theirs.parameters(), lr=0.05, weight_decay=0.3, **options)
    for _ in range(5):
        optimiser.zero_grad()
        (theirs(inputs) - target).square().mean().backward()
        optimiser.step()
    torch.testing.assert_close(ours.body.weight, theirs.weight)


def test_relevance_keeps_useless_features_from_being_learnt(rng):
    layout = Layout((), (Feature("u"), *(Feature(f"v{n}", cp=-1, mirror=-1) for n in range(60))))
    x = rng.normal(size=(4000, layout.width))
    truth = 0.3 * x[:, 1] * (1 + np.tanh(x[:, 0]))

    def miss(relevance):
        settings = replace(Training.for_scores(len(x)), epochs=20, relevance=relevance)
        return rms(fitted(Network(layout), x, truth + rng.normal(size=len(x)), training=settings)[:, 0] - truth)

    assert miss(3.0) < 0.7 * miss(0.0)


@pytest.mark.parametrize(("kind", "epochs"), [("product", 16), ("linear", 8), ("noise", 8)])
def test_a_training_is_prolonged_only_where_the_layers_find_what_a_linear_fit_does_not(rng, kind, epochs):
    x = rng.normal(size=(30_000, 2))
    truth = 0.5 * x[:, 1] * {"product": np.tanh(3 * x[:, 0]), "linear": 1, "noise": 0}[kind]
    examples = Examples(x, truth + rng.normal(size=len(x)))
    settings, progress = replace(Training.for_scores(len(x)), epochs=8), []

    class Watched(Training):
        def rate_factor(self, at):
            progress.append(at)
            return super().rate_factor(at)

    model = network("odd")
    history = fit(model, examples, training=Watched(**vars(settings)))
    assert (history.checks[-1].epoch, history.stopped_early) == (epochs, False)
    assert np.diff(progress).min() > 0
    assert progress[-1] == pytest.approx(1, abs=1e-3)
    assert rms(model.score(x)[:, 0] - truth) < 0.1
