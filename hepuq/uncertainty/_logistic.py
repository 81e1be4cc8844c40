"""Minimises a log loss with signed weights."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from hepuq.core import InputError
from hepuq.uncertainty._arrays import Floats

# On standardised inputs a coefficient this large is a step function: the loss has no minimum.
_RUNAWAY = 200.0


def minimise_log_loss(loss: Callable[[Floats], tuple[float, Floats]], start: Floats, remedy: str) -> Floats:
    """The minimum of `loss`, which returns its value and gradient. Negative weights can make it unbounded."""
    bounds = [(-_RUNAWAY, _RUNAWAY)] * len(start)
    options = {"ftol": 1e-14, "gtol": 1e-9, "maxiter": 2000}
    result = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    if np.abs(result.x).max() >= _RUNAWAY or np.abs(result.jac).max() > 1e-4 or result.fun < 1e-7:
        raise InputError(
            f"The log loss has no minimum: the classes do not overlap, or negative weights dominate a tail. {remedy}"
        )
    return np.asarray(result.x)
