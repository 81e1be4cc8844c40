"""Training on a GPU. These are skipped where torch finds none."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from hepuq import InputError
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
    assert_equivariant,
    fit,
    save,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

ON_GPU = Training(epochs=2, batch_size=100, learning_rate=0.02, device="cuda")


def noisy_module(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Tanh(), nn.Linear(8, outputs))


def python(code, *arguments, **variables):
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], env=os.environ | variables, check=True)


@pytest.mark.parametrize(
    ("parity", "loss", "columns", "options"),
    [
        ("odd", SquaredError(), 2, {"relevance": 3.0, "tame_tails": True}),
        ("odd", SlopeOverWeight((1.0, 2.0)), 3, {"augment": ("cp", "rotation"), "block": 150}),
        ("even", Pinball((0.2, 0.7)), 1, {"optimiser": "sgd"}),
        ("even", CrossEntropy(), 1, {"symmetry_penalty": 1.0}),
    ],
)
def test_it_learns_what_the_cpu_does(layout, draw, parity, loss, columns, options):
    rng = np.random.default_rng(0)
    examples = Examples(draw(layout, 400), rng.integers(0, 2, (400, columns)), rng.uniform(-0.1, 2, 400))

    def trained(device):
        model = Network(layout, Architecture(hidden=(7, 5)), parity=parity, outputs=2).double()
        seen, stop = (replace(examples, rows=rows) for rows in np.split(np.arange(400), [300]))
        history = fit(model, seen, validation=stop, loss=loss, training=replace(ON_GPU, device=device, **options))
        return np.concatenate([model.score(examples.x).ravel(), history.curve("loss")])

    np.testing.assert_allclose(trained("cuda"), trained("cpu"), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("backbone", ["mlp", "set", "attention", noisy_module])
@pytest.mark.parametrize("symmetry", ["cp", "mirror", "full"])
def test_the_symmetry_is_exact_with_dropout_and_the_seed_decides(layout, draw, symmetry, backbone):
    x, design = draw(layout, 200), Architecture(symmetry, backbone=backbone, hidden=(8, 6), dropout=0.3)
    network, twin, other = (Network(layout, design) for _ in range(3))
    for model, seed in ((network, 1), (twin, 1), (other, 2)):
        fit(model, Examples(x, np.exp(x[:, 1] / 40)), training=ON_GPU, seed=seed)
    np.testing.assert_array_equal(network.score(x), twin.score(x))
    assert not np.array_equal(network.score(x), other.score(x))
    assert_equivariant(network.cuda().train(), x)
    assert_equivariant(network.double(), x)


def test_a_monotonic_penalty_is_taken(layout, draw):
    x, column = draw(layout, 200), next(name for name in layout.columns if name.endswith(".mass"))
    network = Network(layout, Architecture(hidden=(8,), dropout=0.1), parity="even")
    assert fit(network, Examples(x, x[:, 1]), training=ON_GPU, penalty=Monotonic(column)).best.loss > 0


@pytest.mark.parametrize(("backbone", "on_gpu"), [("mlp", False), ("attention", True)])
def test_auto_takes_it_for_all_but_a_narrow_perceptron(layout, draw, backbone, on_gpu):
    x, network, places = draw(layout, 200), Network(layout, Architecture(backbone=backbone)), set()
    training = replace(ON_GPU, device="auto")
    fit(network, Examples(x, x[:, 1]), training=training, after_step=lambda _: places.add(network.head.weight.is_cuda))
    assert places == {on_gpu}
    assert not any(values.is_cuda for values in network.state_dict().values())


def test_a_device_that_does_not_exist_is_refused(layout, draw):
    x = draw(layout, 50)
    with pytest.raises(InputError, match="no CUDA device"):
        fit(Network(layout), Examples(x, x[:, 1]), training=replace(ON_GPU, device="cuda:99"))


def test_what_it_trained_opens_without_it(layout, draw, tmp_path):
    x, network = draw(layout, 200), Network(layout)
    fit(network, Examples(x, x[:, 1]), training=ON_GPU)
    save(network, tmp_path)
    np.savez(tmp_path / "known.npz", x=x, score=network.score(x))
    code = """
import sys, numpy as np, torch, hepuq.models
assert not torch.cuda.is_available()
known = np.load(sys.argv[1] + "/known.npz")
assert np.array_equal(hepuq.models.load(sys.argv[1]).score(known["x"]), known["score"])
"""
    python(code, tmp_path, CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_only_a_training_that_asks_for_it_starts_cuda(device):
    code = """
import sys, numpy as np, torch
from hepuq.models import Architecture, Examples, Network, Training, fit
from hepuq.symmetry import Feature, Layout
x = np.random.default_rng(0).normal(size=(99, 1))
for dropout in (0.0, 0.1):
    network = Network(Layout((), (Feature("x"),)), Architecture("none", dropout=dropout))
    fit(network, Examples(x, x), training=Training(epochs=1, device=sys.argv[1]))
    network.score(x)
assert torch.cuda.is_initialized() == (sys.argv[1] == "cuda")
"""
    python(code, device)
