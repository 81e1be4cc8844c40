"""Training the published CP-odd network, against a torch DataLoader and against its matrix products alone.

The folds of the default network are also timed one after another, against all at once in batched products.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks._table import Row, cpu_seconds, show
from hepuq.models import Architecture, Examples, Network, Training, fit
from hepuq.symmetry import Layout, Slots

LAYOUT = Layout((Slots("lep", 2, charged=True), Slots("jet", 2), Slots("met", 1, transverse=True)))
PUBLISHED = Architecture("cp", "cartesian", hidden=(80, 80, 40, 20))
EVENTS, BATCH, EPOCHS, REPEATS = 30_000, 1000, 20, 3
LOADER_EPOCHS, LARGE = 3, 2048
FOLDS, FOLD_TRAINING = 5, Training(epochs=6, device="cpu")


def measure() -> list[Row]:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    examples = Examples(rng.normal(size=(EVENTS, LAYOUT.width)), rng.normal(size=EVENTS), np.ones(EVENTS))
    works: tuple[Callable[[], None], ...]
    works = partial(_with_hepuq, examples), partial(_with_data_loader, examples), _matrix_products, _large_product
    works += partial(_in_turn, examples), partial(_together, examples)
    # Interleaved, and the best of several: the first round also pays for imports.
    times = np.min([[cpu_seconds(work) for work in works] for _ in range(REPEATS)], axis=0)
    ours, theirs, products, large, in_turn, together = times
    passes = FOLDS * FOLD_TRAINING.epochs * EVENTS
    events, loaded = EVENTS * EPOCHS, EVENTS * LOADER_EPOCHS
    giga = events * sum(2 * 2 * a * b for a, b in _products()) / 1e9  # two images, two operations for each weight
    return [
        Row("Training the `cp` network", "events/s", events / ours, "torch DataLoader", loaded / theirs, ">= 4"),
        Row("Its matrix products", "GFLOP/s", giga / ours, "the same products alone", giga / products, ">= 0.75"),
        Row("Its matrix products", "GFLOP/s", giga / ours, "one large product in torch", 2e-9 * LARGE**3 / large),
        Row(
            "Five default networks in turn", "events/s", passes / in_turn, "together, by torch.vmap", passes / together
        ),
    ]


def _with_hepuq(examples: Examples) -> None:
    fit(Network(LAYOUT, PUBLISHED), examples, training=Training(epochs=EPOCHS, batch_size=BATCH, device="cpu"))


def _with_data_loader(examples: Examples) -> None:
    """The same network, with events fetched one by one and collated into batches."""
    network = Network(LAYOUT, PUBLISHED)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    data = TensorDataset(*(torch.tensor(array, dtype=torch.float32) for array in examples.arrays()))
    for _ in range(LOADER_EPOCHS):
        for x, target, weight in DataLoader(data, BATCH, shuffle=True):
            optimiser.zero_grad()
            (weight * (network(x)[:, 0] - target) ** 2).mean().backward()
            optimiser.step()


def _in_turn(examples: Examples) -> None:
    for seed in range(FOLDS):
        fit(Network(LAYOUT, seed=seed), examples, training=FOLD_TRAINING, seed=seed)


def _together(examples: Examples) -> None:
    """With their weights stacked. The features are computed once for all, and nothing is checked."""
    networks = [Network(LAYOUT, seed=seed) for seed in range(FOLDS)]
    x, target, _ = examples.arrays()
    prepared, targets = networks[0].prepare(x), torch.tensor(target, dtype=torch.float32)
    weights, buffers = torch.func.stack_module_state([network.body for network in networks])
    optimiser = torch.optim.AdamW(weights.values(), fused=True)
    bodies = torch.vmap(partial(torch.func.functional_call, networks[0].body))
    for _ in range(FOLD_TRAINING.epochs):
        for rows in torch.rand(FOLDS, EVENTS).argsort().split(FOLD_TRAINING.batch_size, dim=1):
            optimiser.zero_grad()
            (bodies((weights, buffers), prepared[rows])[..., 0] - targets[rows]).square().mean().backward()
            optimiser.step()


def _products() -> list[tuple[int, int]]:
    """The shape of each layer, once for each product: forward, weight gradient and, past the first, input gradient."""
    layers = [layer for layer in Network(LAYOUT, PUBLISHED).body.backbone.modules() if isinstance(layer, nn.Linear)]
    shapes = [(layer.in_features, layer.out_features) for layer in layers]
    return 2 * shapes + shapes[1:]


def _matrix_products() -> None:
    factors = [(torch.randn(2 * BATCH, a), torch.randn(a, b), torch.empty(2 * BATCH, b)) for a, b in _products()]
    for _ in range(EPOCHS * EVENTS // BATCH):
        for left, right, out in factors:
            torch.mm(left, right, out=out)


def _large_product() -> None:
    factor = torch.ones(LARGE, LARGE)
    torch.mm(factor, factor)


if __name__ == "__main__":
    show(measure())
