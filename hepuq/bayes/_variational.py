"""Independent normals, fitted to a density by maximising the ELBO (Blundell et al., arXiv:1505.05424)."""

import math

import numpy as np

from hepuq.bayes._belief import Array
from hepuq.bayes._weight_density import WeightDensity

_LEARNING_RATES = (0.15, 0.002)
_MEMORIES = (0.9, 0.99)  # Adam's, of the gradient and of its square


class Normals:
    """A fit that can be continued."""

    def __init__(self, density: WeightDensity, start: Array, width: float, rng: np.random.Generator) -> None:
        self._density, self._rng = density, rng
        self._values = np.stack([start, np.full_like(start, math.log(width))])
        """The means and the logarithms of the widths."""

    def improve(self, steps: int) -> None:
        """Steps of Adam (Kingma and Ba, arXiv:1412.6980), at a rate that falls from large to small."""
        mean, square = np.zeros((2, *self._values.shape))
        first, second = _MEMORIES
        for taken, rate in enumerate(np.geomspace(*_LEARNING_RATES, steps), 1):
            gradient = self._gradient()
            mean, square = first * mean + (1 - first) * gradient, second * square + (1 - second) * gradient**2
            self._values -= rate * mean / (1 - first**taken) / (np.sqrt(square / (1 - second**taken)) + 1e-8)

    def sample(self, count: int) -> Array:
        means, log_widths = self._values
        return np.asarray(self._rng.normal(means, np.exp(log_widths), (count, len(means))))

    def _gradient(self) -> Array:
        """Of minus the ELBO, from two opposite draws. It has no noise where the normals are the posterior itself."""
        means, widths = self._values[0], np.exp(self._values[1])
        normals = self._rng.standard_normal(len(means))
        up, down = (self._density(means + sign * widths * normals, self._rng)[1] for sign in (1, -1))
        return np.stack([(up + down) / 2, ((up - down) / 2 * widths - normals) * normals])
