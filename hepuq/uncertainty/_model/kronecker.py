"""The Kronecker-factored Laplace approximation, for layers that may be used several times in one event."""

import numpy as np
from torch import nn

from hepuq.uncertainty._model.band import with_band
from hepuq.uncertainty._model.curvature import matched_normals, noise_variance, output_roots
from hepuq.uncertainty._model.dataset import Dataset
from hepuq.uncertainty._model.laplace import Spectrum
from hepuq.uncertainty._model.linearised import linearise
from hepuq.uncertainty._model.posterior import WeightPosterior, check_draws
from hepuq.uncertainty._model.staged import Frozen
from hepuq.uncertainty._model.subspace import Axes


def kronecker_laplace(
    module: nn.Module,
    training: Dataset,
    *,
    holdout: Dataset | None = None,
    prior_precision: float | None = None,
    curvature_events: int = 5000,
    draws: int = 32,
    scaled: bool = True,
    seed: int,
) -> WeightPosterior:
    """A Gaussian posterior for all weights of a trained module, with one Kronecker-factored block for each layer.

    The factors give each block's eigenvectors (Ritter et al., ICLR 2018). Their product would treat the images of one
    event as independent events, although an odd network subtracts them. So the eigenvalues are instead the exact
    Gauss-Newton curvatures along those vectors, from whole events (George et al., arXiv:1806.03884), measured on
    `curvature_events` of them and scaled to all. Predictions are linearised in the weights (Immer et al.,
    arXiv:2008.08400). Each layer's prior defaults to that of the highest evidence.

    Correlations between layers are left out, so the draws are `scaled` until their band covers. With a
    `prior_precision` of your own they are that prior's posterior, and are not scaled.
    """
    check_draws(draws)
    frozen, sample = Frozen(module), training.sample(curvature_events, seed)
    variances = noise_variance(frozen, holdout or training) * frozen.sizes(sample.x) ** 2
    roots = output_roots(frozen.outputs(sample.x), training, variances)
    axes = Axes(frozen, frozen.prepare(sample.x), roots, sample.counts, relative=False)
    layers = np.split(np.arange(len(axes.weights)), np.cumsum(axes.sizes)[:-1])
    # The evidence gives no width to a layer that is all 0 or has no effect.
    live = [
        each for each in layers if prior_precision or (axes.weights[each].any() and axes.curvatures[each].max() > 0)
    ]
    spectrum = Spectrum.of([(axes.curvatures[each], axes.weights[each]) for each in live or layers], prior_precision)
    steps, rng = np.zeros((draws, len(axes.weights))), np.random.default_rng(seed)
    steps[:, np.concatenate(live)] = matched_normals(draws, len(spectrum.curvatures), rng) * spectrum.deviations
    refit = linearise(frozen, training, holdout, None, seed) if scaled and prior_precision is None else None
    return with_band(
        "kronecker_laplace", axes.draws(steps), refit, training, holdout, spectrum.diagnostics, spectrum.problems
    )
