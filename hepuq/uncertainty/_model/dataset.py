"""Labelled, weighted events, as every model-uncertainty method takes them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepuq.core import InputError, as_floats, as_numbers, as_vector, effective_size
from hepuq.uncertainty._arrays import level

Task = Literal["regression", "classification"]


@dataclass(frozen=True, init=False)
class Dataset:
    """Inputs `x` with events on the first axis, one target `y` and one signed weight for each event.

    For `task="classification"`, `y` holds class numbers 0, 1, ... Set `odd=True` for a module of your own that changes
    sign between an event and its mirror image, so that both get the same aleatoric part.

    `effective_events` defaults to N_eff = (sum w)^2 / sum w^2. Give that of a larger set if these events are a random
    part of it, and stand in for all that the module was trained on. Give `quantile`, such as 0.5, if the module
    estimates that quantile of the target and not its mean.

    >>> data = Dataset([[0.0], [1.0], [2.0]], [0.1, 0.9, 2.2], weights=[2, 2, -1])
    >>> data.effective_events, float(data.counts.sum()), data.pseudo
    (1.0, 1.0, True)
    """

    x: NDArray[Any]
    y: NDArray[np.float64]
    weights: NDArray[np.float64]
    task: Task
    odd: bool
    effective_events: float
    quantile: float | None

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        task: Task = "regression",
        odd: bool = False,
        effective_events: float | None = None,
        quantile: float | None = None,
    ) -> None:
        targets = as_vector(as_floats(y, "y"))
        weights = np.ones_like(targets) if weights is None else as_vector(as_floats(weights, "weights"))
        vars(self).update(x=as_numbers(x, "x"), y=targets, weights=weights, task=task, odd=odd)
        self._check_shapes()
        self._check_values()
        if effective_events is not None and not effective_events > 0:
            raise InputError(f"effective_events is {effective_events}. Give a positive number, or None.")
        vars(self).update(effective_events=effective_events or effective_size(self.weights))
        vars(self).update(quantile=None if quantile is None else level(quantile, "quantile"))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def counts(self) -> NDArray[np.float64]:
        """The weights rescaled to sum to N_eff: the power to which each event's likelihood is raised."""
        return self.weights * (self.effective_events / float(self.weights.sum()))

    @property
    def pseudo(self) -> bool:
        """Whether the weights differ, which turns a posterior into a pseudo-posterior."""
        return bool(np.ptp(self.weights) > 0)

    def sample(self, limit: int, seed: int) -> Dataset:
        """At most `limit` of the events, drawn without replacement, that stand in for all of them."""
        if len(self) <= limit:
            return self
        rows = np.sort(np.random.default_rng(seed).choice(len(self), limit, replace=False))
        return replace(self, x=self.x[rows], y=self.y[rows], weights=self.weights[rows])

    def _check_shapes(self) -> None:
        if self.y.ndim != 1 or self.x.ndim < 2 or len(self.x) != len(self.y) or self.weights.shape != self.y.shape:
            raise InputError(
                f"x, y and weights have shapes {self.x.shape}, {self.y.shape} and {self.weights.shape}. "
                "Give x as (events, ..., inputs), and y and weights as (events,)."
            )

    def _check_values(self) -> None:
        if self.task not in ("regression", "classification"):
            raise InputError(f"There is no task {self.task!r}. Choose 'regression' or 'classification'.")
        for name in ("x", "y", "weights"):
            if not np.isfinite(getattr(self, name)).all():
                raise InputError(f"{name} holds NaN or infinite values. Remove or repair those events.")
        if not self.weights.sum() > 0:
            raise InputError(
                f"The weights of the {len(self)} events sum to {self.weights.sum():g}. Give events with a positive sum."
            )
        if self.task == "classification" and ((self.y < 0) | (self.y != np.round(self.y))).any():
            raise InputError("For classification, y must hold class numbers 0, 1, ... Recode the labels.")
