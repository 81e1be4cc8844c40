"""What the compiled fitter needs to know of a model: its tables, and where its sparse derivatives are stored."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hepuq.frequentist._model import Model
from hepuq.frequentist._specification import BinScale, Sample
from hepuq.frequentist._tables import Tables, owners, tabulate

PARAMETER = np.dtype([("lower", "f8"), ("upper", "f8"), ("precision", "f8")], align=True)


class Plan(NamedTuple):
    """A Poisson constraint is one more bin here, after the model's own."""

    samples: NDArray[np.void]
    factors: NDArray[np.void]
    cells: NDArray[np.void]
    shifts: NDArray[np.void]
    scales: NDArray[np.int32]
    parameters: NDArray[np.void]
    bin_start: NDArray[np.int32]
    """The Jacobian's entries for bin b are the rows from bin_start[b] to bin_start[b + 1]."""
    bin_parameter: NDArray[np.int32]
    """The parameter of each Jacobian entry."""
    jacobian_row: NDArray[np.int32]
    """(bins, parameters): where that entry is stored."""
    order: NDArray[np.int32]
    """The parameters in the order of their elimination."""
    column_start: NDArray[np.int32]
    """The Hessian's entries below the k-th pivot are the rows from column_start[k] to column_start[k + 1]."""
    column_parameter: NDArray[np.int32]
    """The other parameter of each of those entries."""
    hessian_row: NDArray[np.int32]
    """(parameters, parameters): where that entry is stored. The diagonal follows the columns."""


_PLANS: WeakKeyDictionary[Model, Plan] = WeakKeyDictionary()


def plan_of(model: Model) -> Plan:
    """The model's plan, which is worked out once."""
    if model not in _PLANS:
        _PLANS[model] = _plan(model)
    return _PLANS[model]


def _plan(model: Model) -> Plan:
    auxiliary = Sample("", model.tau, [BinScale([model.names[p] for p in model.poisson])], len(model.bins))
    tables = tabulate([*model.samples, auxiliary], {name: i for i, name in enumerate(model.names)})
    touches = _touches(tables, len(model.bins) + len(model.poisson), len(model.names))
    bin_start, bin_parameter = _compress(touches)
    jacobian_row = (np.cumsum(touches).reshape(touches.shape) - 1).astype(np.int32)
    parameters = np.empty(len(model.names), PARAMETER)
    parameters["lower"], parameters["upper"], parameters["precision"] = *model.bounds.T, model.precision
    return Plan(*tables, parameters, bin_start, bin_parameter, jacobian_row, *_elimination(touches))


def _touches(tables: Tables, bins: int, parameters: int) -> NDArray[np.bool_]:
    """(bins, parameters): whether the bin's count depends on the parameter."""
    touches = np.zeros((bins, parameters), bool)
    cell_bin = tables.cells["bin"]
    touches[cell_bin[owners(tables.cells, "shift")], tables.shifts["parameter"]] = True
    touches[cell_bin[owners(tables.cells, "scale")], tables.scales] = True
    for first_factor, end_factor, first_cell, end_cell in tables.samples:
        touches[np.ix_(cell_bin[first_cell:end_cell], tables.factors["parameter"][first_factor:end_factor])] = True
    return touches


def _elimination(touches: NDArray[np.bool_]) -> tuple[NDArray[np.int32], ...]:
    """The order and the pattern of a sparse Cholesky factorisation of the Hessian.

    Parameters that touch the fewest bins go first. A per-bin nuisance then costs one rank-one update of the others:
    its Newton step is solved in closed form, and the cost grows only linearly with the number of bins.
    """
    size = touches.shape[1]
    order = np.argsort(touches.sum(axis=0), kind="stable")
    linked = np.zeros((size, size), bool)
    for row in touches:
        linked[np.ix_(row, row)] = True
    below = np.zeros_like(linked)
    remaining = np.ones(size, bool)
    for k, pivot in enumerate(order):
        remaining[pivot] = False
        below[k] = linked[pivot] & remaining
        linked[np.ix_(below[k], below[k])] = True
    column_start, column_parameter = _compress(below)
    pivots, entries = np.repeat(order, np.diff(column_start)), len(column_parameter)
    hessian_row = np.diag(entries + np.arange(size)).astype(np.int32)
    hessian_row[pivots, column_parameter] = hessian_row[column_parameter, pivots] = np.arange(entries)
    return order.astype(np.int32), column_start, column_parameter, hessian_row


def _compress(pattern: NDArray[np.bool_]) -> tuple[Any, Any]:
    """Where each row starts in the list of all true entries, and their columns."""
    return np.append(0, np.cumsum(pattern.sum(axis=1))).astype(np.int32), np.nonzero(pattern)[1].astype(np.int32)
