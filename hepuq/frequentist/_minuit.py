"""The reference fit, which is also the fallback: iminuit."""

import numpy as np
from iminuit import Minuit
from numpy.typing import NDArray
from scipy import optimize

from hepuq.frequentist._compiled import compiled_gradient
from hepuq.frequentist._model import Model
from hepuq.frequentist._specification import Data, Floats

# Stands in for the infinite deviance of a negative total, from which Migrad's line search could not return.
FORBIDDEN = 1e12


def minuit_fit(
    model: Model, data: Data, start: Floats, free: NDArray[np.bool_], *, compiled: bool = False
) -> tuple[Floats, float, bool]:
    """The values, the deviance and the validity of the minimum that Migrad reaches from `start`.

    With the `compiled` likelihood it is a second attempt, which is quick and gives up early. With that in numpy it is
    independent of the compiled fitter.
    """
    both = compiled_gradient(model, data) if compiled else None
    minuit = Minuit(
        lambda x: min(both(x)[0] if both else float(model.deviance(x, data)), FORBIDDEN),
        start,
        grad=lambda x: np.nan_to_num(
            both(x)[1] if both else model.gradient(x, data), posinf=FORBIDDEN, neginf=-FORBIDDEN
        ),
    )
    information = np.diag(model.information(start))
    minuit.limits = model.bounds
    minuit.errors = (information + (100 / (np.ptp(model.bounds, axis=1) + ~free)) ** 2) ** -0.5
    minuit.fixed = ~free
    minuit.strategy, minuit.tol = 0, 1e-4
    minuit.migrad(ncall=1000 + 10 * len(start) if compiled else None)
    values = np.array(minuit.values)
    deviance = float(model.deviance(values, data))
    return values, deviance, bool(minuit.valid and np.isfinite(deviance))


@np.errstate(over="ignore", invalid="ignore")  # the rates of a runaway sample can multiply to infinity
def positive_start(model: Model, data: Data, start: Floats, free: NDArray[np.bool_]) -> Floats | None:
    """`start`, moved if need be to where the likelihood is not zero. None if no such point is found."""
    if np.isfinite(model.deviance(start, data)):
        return start
    scale = np.abs(model.expected_by_sample(start, data)).sum(axis=0) + 1e-9

    def shortfall(values: Floats) -> tuple[float, Floats]:
        missing = np.minimum(model.expected(values, data) / scale - 1e-3, 0.0)
        return 1e6 * missing @ missing, 2e6 * (missing / scale) @ model.jacobian(values, data)

    bounds = np.where(free[:, None], model.bounds, start[:, None])
    moved = optimize.minimize(shortfall, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"maxiter": 30}).x
    return moved if np.isfinite(model.deviance(moved, data)) else None
