"""The compiled moves of the shallow network's chains. `_shallow_chains.py` states the model.

The output weights are integrated out of every move. What is left of the likelihood is then a function of the Gram
matrix of the `design`, whose rows are the target, the `fixed` terms and the hidden units, in that order.

Row 0 of a position holds the logarithms of the inputs' scales, and each further row the weights of one unit over those
scales. All are in units of their prior. The loops are written out because array expressions take long to compile.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np

from hepuq.bayes._belief import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_FIRST = np.int64(0)  # for a plain 0, numba would compile the function that takes it once more


class Model(NamedTuple):
    """The events and the priors, which the chains share."""

    inputs: Array
    """(inputs, images x events)."""
    signs: Array
    """Of each image, over their number."""
    weights: Array
    """The power of each event's likelihood, which is not negative, over the square of its noise's relative size."""
    events: float
    """The sum of the powers."""
    fixed: int
    """The number of terms that are not hidden units."""
    log_size_prior: Array
    input_centres: Array
    input_widths: Array
    output_centre: float
    output_width: float
    noise_shape: float
    noise_rate: float


class Work(NamedTuple):
    """The arrays of one chain, with room for one unit more than it may have."""

    design: Array
    gram: Array
    root: Array
    """The Cholesky factor of the output weights' precision; its column 0 is their whitened mean."""
    activations: Array
    """(units, images x events)."""
    rows: Array
    """(units, events)."""
    gamma: Array
    """(units, inputs)."""
    gradient: Array
    """In the shape of a position."""
    mixture: Array
    """(units + 1, rows of the design)."""
    logs: Array
    """The logarithms of the noise's precision and of the output weights' scale."""


_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}, "no_cfunc_wrapper": True}
# These functions allocate nothing, and Python never calls them. Leaving out both supports shortens the compilation.
_BARE: dict[str, Any] = {"no_cpython_wrapper": True, "_nrt": False}
_inner = numba.njit(**_BARE, **_OPTIONS)


def _entry(function: Function) -> Function:
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # numba has no folder that it may write to
        return numba.njit(nogil=True, **_OPTIONS)(function)


@_inner
def _tanh(values: Array) -> None:
    """In place, to 1e-13. A call to the maths library would not be vectorised.

    exp(z / 8) is up / down by Pade's approximant of degree 5, and four squarings make that exp(2 z).
    """
    for i in range(len(values)):
        t = values[i] / 8
        t = 2.5 if t > 2.5 else -2.5 if t < -2.5 else t
        square = t * t
        even, odd = 30240 + square * (3360 + 30 * square), t * (15120 + square * (420 + square))
        up, down = even + odd, even - odd
        for _ in range(4):
            up, down = up * up, down * down
        values[i] = (up - down) / (up + down)


@_inner
def _dot(one: Array, other: Array) -> float:
    total = 0.0
    for n in range(len(one)):
        total += one[n] * other[n]
    return total


@_inner
def _combine(factors: Array, rows: Array, out: Array) -> None:
    """out = factors @ rows, two rows from four at a time, so `out` needs a spare one. BLAS is slower at these sizes."""
    count, last = len(factors), len(rows) - 1
    for i in range(0, count, 2):
        upper, lower, p, q = out[i], out[i + 1], factors[i], factors[min(i + 1, count - 1)]
        a, p0, q0 = rows[0], p[0], q[0]
        for n in range(len(upper)):
            upper[n], lower[n] = p0 * a[n], q0 * a[n]
        for k in range(1, last + 1, 4):
            k1, k2, k3 = min(k + 1, last), min(k + 2, last), min(k + 3, last)
            a, b, c, d = rows[k], rows[k1], rows[k2], rows[k3]
            p0, p1, p2, p3 = p[k], p[k1] * (k1 - k), p[k2] * (k2 - k1), p[k3] * (k3 - k2)  # 0 beyond the last
            q0, q1, q2, q3 = q[k], q[k1] * (k1 - k), q[k2] * (k2 - k1), q[k3] * (k3 - k2)
            for n in range(len(upper)):
                a_n, b_n, c_n, d_n = a[n], b[n], c[n], d[n]
                upper[n] += p0 * a_n + p1 * b_n + p2 * c_n + p3 * d_n
                lower[n] += q0 * a_n + q1 * b_n + q2 * c_n + q3 * d_n


@_inner
def _set_units(model: Model, work: Work, position: Array, first: int, size: int) -> None:
    """Evaluate the units from `first` up to `size`, and their rows of the Gram matrix."""
    count, events, start = size - first, len(model.weights), 1 + model.fixed + first
    gamma = work.gamma[:count]
    for d in range(position.shape[1]):
        scale = math.exp(model.input_centres[d] + model.input_widths[d] * position[0, d])
        for j in range(count):
            gamma[j, d] = scale * position[1 + first + j, d]
    _combine(gamma, model.inputs, work.activations)
    for j in range(count):
        _tanh(work.activations[j])
        row, weighted, weights = work.design[start + j], work.rows[0], model.weights
        for n in range(events):
            row[n] = 0.0
        for image in range(len(model.signs)):
            sign, part = model.signs[image], work.activations[j, image * events :]
            for n in range(events):
                row[n] += sign * part[n]
        for n in range(events):
            weighted[n] = weights[n] * row[n]
        for k in range(start + j + 1):
            work.gram[start + j, k] = work.gram[k, start + j] = _dot(weighted, work.design[k])


@_inner
def _log_evidence(model: Model, work: Work, size: int) -> float:
    """ln of the likelihood, integrated over the output weights."""
    tau, root = math.exp(work.logs[0]), work.root
    unit_precision = size * math.exp(-2 * work.logs[1])
    twice = model.events * work.logs[0] - tau * work.gram[0, 0]
    for i in range(1, 1 + model.fixed + size):
        precision = unit_precision if i > model.fixed else 1.0
        shift, pivot = tau * work.gram[i, 0], tau * work.gram[i, i] + precision
        for j in range(1, i):
            value = tau * work.gram[i, j]
            for k in range(1, j):
                value -= root[i, k] * root[j, k]
            root[i, j] = value = value / root[j, j]
            shift, pivot = shift - value * root[j, 0], pivot - value * value
        root[i, i] = math.sqrt(pivot)
        root[i, 0] = shift / root[i, i]
        twice += root[i, 0] * root[i, 0] + math.log(precision / pivot)
    return twice / 2


@_inner
def _back_substitute(root: Array, vector: Array) -> None:
    """Solve root^T x = vector in place, for all entries but 0."""
    for i in range(len(vector) - 1, 0, -1):
        vector[i] = value = vector[i] / root[i, i]
        for k in range(1, i):
            vector[k] -= value * root[i, k]


@_inner
def _energy(model: Model, work: Work, position: Array) -> float:
    """-ln posterior. Its gradient is left in `work`.

    For output weights of mean m and covariance C, d(ln evidence) / d(row j) = tau w (m_j (y - m . rows) - C_j . rows).
    """
    size, events, root = len(position) - 1, len(model.weights), work.root
    gamma, gradient, terms = work.gamma, work.gradient, model.fixed + len(position)
    _set_units(model, work, position, _FIRST, size)
    energy, tau = -_log_evidence(model, work, size), math.exp(work.logs[0])
    mean, mixture = work.mixture[size, :terms], work.mixture[:size]
    for k in range(1, terms):
        mean[k] = root[k, 0]
    mean[0] = -1.0
    _back_substitute(root, mean)
    for j in range(size):
        own, column = 1 + model.fixed + j, mixture[j, :terms]
        for i in range(terms):
            value = 1.0 if i == own else 0.0
            for k in range(own, i):
                value -= root[i, k] * column[k]
            column[i] = value / root[i, i] if i >= own else 0.0
        _back_substitute(root, column)
        for k in range(terms):
            column[k] = tau * (column[k] + mean[own] * mean[k])
    _combine(mixture, work.design[:terms], work.rows)
    for j in range(size):
        for image in range(len(model.signs)):
            sign, part = model.signs[image], work.activations[j, image * events :]
            row, weights = work.rows[j], model.weights
            for n in range(events):
                part[n] = sign * weights[n] * row[n] * (1 - part[n] * part[n])
        for d in range(position.shape[1]):
            gradient[1 + j, d] = _dot(work.activations[j], model.inputs[d])
    for d in range(position.shape[1]):
        scale = math.exp(model.input_centres[d] + model.input_widths[d] * position[0, d])
        gradient[0, d] = position[0, d]
        energy += position[0, d] * position[0, d] / 2
        for j in range(size):
            gradient[0, d] += model.input_widths[d] * gamma[j, d] * gradient[1 + j, d]
            gradient[1 + j, d] = scale * gradient[1 + j, d] + position[1 + j, d]
            energy += position[1 + j, d] * position[1 + j, d] / 2
    return energy


@_entry
def leapfrog(model: Model, work: Work, position: Array, momentum: Array, strides: Array, steps: int) -> float:
    """Move `position` and `momentum` along a Hamiltonian trajectory. Returns by how much the total energy rose.

    `strides`, (2, inputs), are the lengths of a step in the scales and in the units' weights.
    """
    gradient, rise = work.gradient, 0.0
    for taken in range(steps + 1):
        energy = _energy(model, work, position)
        ends = taken == 0 or taken == steps
        rise += energy if taken == steps else -energy if taken == 0 else 0.0
        for j in range(len(position)):
            for d in range(position.shape[1]):
                before, stride = momentum[j, d], strides[1 if j else 0, d]
                momentum[j, d] = after = before - stride * gradient[j, d] * (0.5 if ends else 1.0)
                rise += (after * after - before * before) / 2
                position[j, d] += stride * after if taken < steps else 0.0
    return rise


@_inner
def _swap(model: Model, work: Work, position: Array, one: int, other: int) -> None:
    for d in range(position.shape[1]):
        position[1 + one, d], position[1 + other, d] = position[1 + other, d], position[1 + one, d]
    one, other, gram = 1 + model.fixed + one, 1 + model.fixed + other, work.gram
    first, second = work.design[one], work.design[other]
    for n in range(len(first)):
        first[n], second[n] = second[n], first[n]
    for k in range(len(gram)):
        gram[one, k], gram[other, k] = gram[other, k], gram[one, k]
    for k in range(len(gram)):
        gram[k, one], gram[k, other] = gram[k, other], gram[k, one]


@_inner
def _log_posterior(model: Model, work: Work, size: int) -> float:
    """Without the priors of the input weights, which the proposals of `jumps` cancel."""
    pull = (work.logs[1] - model.output_centre) / model.output_width
    noise = model.noise_shape * work.logs[0] - model.noise_rate * math.exp(work.logs[0])
    return _log_evidence(model, work, size) + model.log_size_prior[size] + noise - pull * pull / 2


@_entry
def jumps(model: Model, work: Work, position: Array, size: int, normals: Array, uniforms: Array, outputs: Array) -> int:
    """Metropolis steps, one for each row of the random numbers. Returns the new size.

    Of every eight, one is in the noise and one in the output weights' scale. The others add a unit that is drawn from
    its prior, or remove one (Green, Biometrika 82 (1995) 711). The size goes on in one direction until a step is
    rejected, which beats a random walk. At the end the standard normals in `outputs` become a draw of the output
    weights, in the places of their rows in the design.
    """
    _set_units(model, work, position, _FIRST, size)
    current, direction = _log_posterior(model, work, size), 1 if uniforms[0, 0] < 0.5 else -1
    for turn in range(len(normals)):
        noise, scale, new_size = work.logs[0], work.logs[1], size
        if turn % 8 == 0:
            work.logs[0] += 3 * normals[turn, 0] / math.sqrt(model.events + 2 * model.noise_shape)
        elif turn % 8 == 4:
            work.logs[1] += 0.5 * normals[turn, 0]
        else:
            new_size, direction = size + direction, -direction
        if new_size < 0 or model.log_size_prior[new_size] == -math.inf:
            continue
        if new_size > size:
            for d in range(position.shape[1]):
                position[new_size, d] = normals[turn, d]
            _set_units(model, work, position, size, new_size)
        elif new_size < size:  # the units' order means nothing, so this need not be undone
            _swap(model, work, position, int(uniforms[turn, 0] * size), new_size)
        proposed = _log_posterior(model, work, new_size)
        if math.log(uniforms[turn, 1]) < proposed - current:
            direction = direction if new_size == size else new_size - size
            size, current = new_size, proposed
        else:
            work.logs[0], work.logs[1] = noise, scale
    _log_evidence(model, work, size)
    for k in range(1, 1 + model.fixed + size):
        outputs[k] += work.root[k, 0]
    _back_substitute(work.root, outputs[: 1 + model.fixed + size])
    return size
