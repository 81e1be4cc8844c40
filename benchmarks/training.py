"""Training the published CP-odd network, against a torch DataLoader and against its matrix products alone."""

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


def measure() -> list[Row]:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    examples = Examples(rng.normal(size=(EVENTS, LAYOUT.width)), rng.normal(size=EVENTS), np.ones(EVENTS))
    works = partial(_with_hepuq, examples), partial(_with_data_loader, examples), _matrix_products, _large_product
    # Interleaved, and the best of several: the first round also pays for imports.
    ours, theirs, products, large = np.min([[cpu_seconds(work) for work in works] for _ in range(REPEATS)], axis=0)
    events, loaded = EVENTS * EPOCHS, EVENTS * LOADER_EPOCHS
    giga = events * sum(2 * 2 * a * b for a, b in _products()) / 1e9  # two images, two operations for each weight
    return [
        Row("Training the `cp` network", "events/s", events / ours, "torch DataLoader", loaded / theirs, ">= 4"),
        Row("Its matrix products", "GFLOP/s", giga / ours, "the same products alone", giga / products, ">= 0.75"),
        Row("Its matrix products", "GFLOP/s", giga / ours, "one large product in torch", 2e-9 * LARGE**3 / large),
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
