"""Posterior draws of a shallow network, summed over the images of an event."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hepuq.core import InputError
from hepuq.uncertainty._arrays import Floats, project

SHALLOW = ("shallow_network", "reversible_jump")
"""The methods whose draws these are."""


@dataclass(frozen=True)
class ShallowDraws:
    """f(x) = offset + mean over images g of sign_g [linear . x_g + sum_j beta_j logistic(gamma_j . x_g)].

    `arrays` holds `signs`, `centre`, `scale` and `offset`, and for each draw `linear`, `beta` and `gamma`. A unit that
    a draw does not use has beta = 0. With `directions`, x_g stands for the projections on its columns.
    """

    kind: ClassVar[str] = "shallow"
    arrays: Mapping[str, NDArray[Any]]

    @property
    def odd(self) -> bool:
        return bool(self.arrays["signs"].sum() == 0)

    def sizes(self, x: NDArray[Any]) -> Floats:
        """Its noise is the same for every event."""
        return np.ones(len(x))

    def __call__(self, x: NDArray[Any]) -> Floats:
        signs = self.arrays["signs"]
        inputs = standardised_images(x, self.arrays)
        linear, beta, gamma = (self.arrays[name] for name in ("linear", "beta", "gamma"))
        weights = np.concatenate([linear[:, None], gamma], axis=1)
        width = inputs.shape[-1]
        z = project(inputs.reshape(-1, width), weights.reshape(-1, width).T).reshape(
            *inputs.shape[:2], *weights.shape[:2]
        )
        terms = z[..., 0] + (logistic(z[..., 1:]) * beta).sum(axis=-1)
        outputs = (_sorted_sum(terms[:, signs > 0]) - _sorted_sum(terms[:, signs < 0])) / len(signs)
        return np.asarray(self.arrays["offset"] + outputs.T[..., None])


def with_image_axis(x: NDArray[Any]) -> NDArray[Any]:
    """`x` as (events, images, inputs); a plain table has one image."""
    return x[:, None] if x.ndim == 2 else x


def standardised_images(x: NDArray[Any], arrays: Mapping[str, NDArray[Any]]) -> Floats:
    """(events, images, 1 + inputs), led by the constant 1. All images share one centre, scale and reduction."""
    images, signs, centre = with_image_axis(x), arrays["signs"], arrays["centre"]
    if images.shape[1:] != (len(signs), len(centre)):
        raise InputError(
            f"x has shape {x.shape}, but the network takes {len(signs)} image(s) of {len(centre)} inputs per event. "
            "Give x as (events, images, inputs), with one image for each entry of `signs`."
        )
    inputs = (images - centre) / arrays["scale"]
    if (directions := arrays.get("directions")) is not None:
        inputs = project(inputs.reshape(-1, len(centre)), directions).reshape(*images.shape[:2], directions.shape[1])
    return np.concatenate([np.ones((*images.shape[:2], 1)), inputs], axis=-1)


def logistic(z: Floats) -> Floats:
    # Several times faster than scipy's expit, which is not vectorised.
    return 0.5 + 0.5 * np.tanh(0.5 * z)


def _sorted_sum(terms: Floats) -> Floats:
    """A mirror image has the same terms in another order, so only a sorted sum is equal to the last bit."""
    return np.asarray(sum(np.sort(terms, axis=1).swapaxes(0, 1)))
