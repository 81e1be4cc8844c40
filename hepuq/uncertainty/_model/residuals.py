"""What the residuals of a linear fit say beyond its likelihood: where the noise is, and what it cannot follow."""

from dataclasses import dataclass

import numpy as np
import torch

from hepuq.uncertainty._arrays import Floats
from hepuq.uncertainty._model.linear_fit import Fit, LinearModel

_BOOTSTRAPS, _POSTERIOR_DRAWS = 96, 16
_NEIGHBOURS, _COMPARED_EVENTS = 12, 2000
_HINT, _CERTAIN = 1.0, 3.5
"""In standard errors."""
_PLAUSIBLE = 3.0


@dataclass(frozen=True, eq=False)
class Residuals:
    """A model's events at its fit."""

    model: LinearModel
    fit: Fit
    roots: Floats
    """R, (events, contrasts, contrasts), where R^T R is the curvature of an event's -log likelihood."""
    slopes: Floats
    """Of its log likelihood, (events, contrasts)."""
    moves: Floats
    """R times some draws of the posterior about its mean, (events, contrasts, draws)."""

    @classmethod
    def of(cls, model: LinearModel, fit: Fit, roots: Floats, slopes: Floats, rng: np.random.Generator) -> "Residuals":
        deviations = 1 / np.sqrt(fit.information.curvatures + fit.precision)
        steps = rng.standard_normal((len(deviations), _POSTERIOR_DRAWS)) * deviations[:, None]
        return cls(model, fit, roots, slopes, roots @ model.times(fit.information.vectors @ steps))

    def bootstrap(self, rng: np.random.Generator) -> Floats:
        """How the slopes of the fit's likelihood would differ on other events, (replicas, axes): a wild bootstrap.

        Each event's own residual stands for its noise, so the noise may depend on the inputs in any way. The fit
        absorbs the residual of an event of high leverage, and that share is drawn from the likelihood instead.
        """
        model = self.model
        leverage = np.minimum(np.abs(model.counts) * np.mean(self.moves**2, axis=(1, 2)), 1.0)
        expected = (model.counts * (1 - leverage)) @ np.sum(self.roots**2, axis=(1, 2))
        found = model.counts @ np.sum(self.slopes**2, axis=1)
        # The residuals say where the noise is. Its level is that of the fit, which overtraining does not lower.
        observed = self.slopes * (np.sqrt(expected / found) if min(expected, found) > 0 else 1.0)
        absorbed = np.sqrt(leverage)[:, None, None] * self.roots.swapaxes(1, 2)
        ways = (np.dstack([observed, absorbed]) * model.counts[:, None, None]).astype(np.float32)
        total = np.zeros((len(model.weights), _BOOTSTRAPS))
        for rows in model.batches():
            signs = 2 * rng.integers(2, size=(len(ways[rows]), ways.shape[2], _BOOTSTRAPS), dtype=np.int8) - 1
            noise = np.einsum("ncw,nwb->ncb", ways[rows], signs.astype(np.float32))
            total += model.features[rows].reshape(-1, len(total)).T @ noise.reshape(-1, _BOOTSTRAPS)
        return (self.fit.information.transfer @ total).T

    def lack_of_fit(self, inputs: torch.Tensor, sizes: Floats, rng: np.random.Generator) -> float:
        """The mean square of what the model cannot follow, in units of `sizes`.

        Noise is independent from event to event, so what the residuals of neighbours share is missing from the model.
        The fit itself anticorrelates them, by the covariance of its posterior. A mere hint is shrunk by a prior of a
        few times that covariance, and is ignored if the measurement is coarser than that prior.
        """
        rows = rng.permutation(len(inputs))[:_COMPARED_EVENTS]
        first, second = rows[_neighbours(inputs[rows].flatten(1))]
        pulls = self.roots.swapaxes(1, 2) @ self.moves
        doubt = np.sum(pulls[first] * pulls[second], axis=1).mean(axis=1)
        shared = np.sum(self.slopes[first] * self.slopes[second], axis=1) + doubt
        one, other = (self.roots[each].swapaxes(1, 2) @ self.roots[each] for each in (first, second))
        weights = self.model.counts[first] * self.model.counts[second] * sizes[first] * sizes[second]
        total, error = weights @ shared, np.linalg.norm(weights * shared)
        unit = weights @ (np.sum(one * other, axis=(1, 2)) * sizes[first] * sizes[second])
        plausible = _PLAUSIBLE * weights @ doubt
        if not (unit > 0 and total > (_HINT if error < plausible else _CERTAIN) * error):
            return 0.0
        return float(total / unit * (1.0 if total > _CERTAIN * error else plausible**2 / (plausible**2 + error**2)))


def _neighbours(inputs: torch.Tensor) -> np.ndarray:
    """Each pair of near events once, (2, pairs). Copies of an event share their noise, and are no neighbours."""
    standard = ((inputs - inputs.mean(0)) / inputs.std(0, correction=0).clamp(min=1e-30)).float()
    kinds = torch.unique(standard @ torch.linspace(1, 2, standard.shape[1]).sqrt(), return_inverse=True)[1]
    distances = torch.cdist(standard, standard).masked_fill_(kinds[:, None] == kinds, torch.inf)
    nearest = distances.topk(min(_NEIGHBOURS, len(inputs)), largest=False)
    first, place = nearest.values.isfinite().nonzero().T
    return np.unique(np.sort([first.numpy(), nearest.indices[first, place].numpy()], axis=0), axis=1)
