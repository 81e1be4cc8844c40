"""Decisions under uncertainty. Class probabilities are arrays whose last axis runs over the classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from hepuq.bayes._belief import Array, Belief, quadrature
from hepuq.core import InputError, as_floats, as_vector


@dataclass(frozen=True, eq=False)
class Decision:
    """What `decide` chose for each event."""

    action: NDArray[np.intp]
    """The row of the loss matrix with the least expected loss. Act on it only where not `rejected`."""
    rejected: NDArray[np.bool_]
    """Whether declining to decide is cheaper than that action."""
    expected_loss: Array
    """Of what was chosen, be it the action or the rejection."""


def decide(probabilities: ArrayLike, loss: ArrayLike, *, reject: float = np.inf) -> Decision:
    """Minimise the expected loss, where `loss[action][class]` is the cost of an action when the class is true.

    `reject` is the cost of making no decision. Ties go to the first action, and to acting.

    >>> false_alarm, miss = 1, 1000
    >>> decide([[0.9995, 0.0005], [0.998, 0.002]], [[0, miss], [false_alarm, 0]]).action.tolist()
    [0, 1]
    """
    p, costs = _probabilities(probabilities, "probabilities"), as_floats(loss, "loss")
    if costs.ndim != 2 or costs.shape[1] != p.shape[-1] or not np.isfinite(costs).all() or np.isnan(reject):
        raise InputError(
            f"The loss matrix has shape {costs.shape}. Give finite costs: one row per action, "
            f"with one column for each of the {p.shape[-1]} classes."
        )
    risks = p @ costs.T
    least = risks.min(axis=-1)
    return Decision(risks.argmin(axis=-1), least > reject, np.minimum(least, reject))


def bayes_rule(prior: ArrayLike, likelihood: ArrayLike) -> Array:
    """P(class | evidence), from P(class) and P(evidence | class).

    >>> bayes_rule([0.001, 0.999], [0.99, 0.01]).round(6).tolist()
    [0.090164, 0.909836]
    """
    p, chance = _probabilities(prior, "prior"), as_floats(likelihood, "likelihood")
    if chance.shape[-1:] != p.shape[-1:] or not (np.isfinite(chance) & (chance >= 0)).all():
        raise InputError(f"The likelihood needs one finite value, zero or more, for each of {p.shape[-1]} classes.")
    joint = p * chance
    total = joint.sum(axis=-1, keepdims=True)
    if (total == 0).any():
        raise InputError(f"For {np.sum(total == 0)} of the events every class is ruled out. Avoid probabilities of 0.")
    posterior: Array = joint / total
    return posterior


def shift_prior(probabilities: ArrayLike, *, trained: ArrayLike, actual: ArrayLike) -> Array:
    """Correct calibrated probabilities from the class fractions of the training set to the actual ones.

    p'(k | x) is proportional to p(k | x) actual_k / trained_k. It assumes that each class looks as it did in training.

    >>> shift_prior([0.5, 0.5], trained=[0.5, 0.5], actual=[0.9, 0.1]).round(6).tolist()
    [0.9, 0.1]
    """
    p = _probabilities(probabilities, "probabilities")
    return bayes_rule(actual, p / _training_fractions(trained, p.shape[-1]))


def combine(
    probabilities: Sequence[ArrayLike], *, rule: Literal["mean", "product"] = "mean", prior: ArrayLike | None = None
) -> Array:
    """Merge the probabilities that several classifiers give to the same events.

    `mean` averages them, which suits classifiers that see the same inputs. `product` multiplies their evidence,
    p(k) prod_m [p_m(k | x) / p(k)], and needs the class fractions `prior` that all were trained with. It is exact when
    their inputs are independent within each class, and overconfident otherwise.
    """
    members = [_probabilities(member, "probabilities") for member in probabilities]
    if len({member.shape for member in members}) != 1:
        raise InputError("Give one array of probabilities per classifier, all of the same shape.")
    if rule == "mean" and prior is None:
        return np.asarray(np.mean(members, axis=0))
    if rule != "product" or prior is None:
        raise InputError("Use rule='mean' without a prior, or rule='product' with the class fractions as `prior`.")
    fractions = _training_fractions(prior, members[0].shape[-1])
    combined = fractions
    for member in members:
        combined = bayes_rule(combined, member / fractions)
    return combined


def expected_utility(
    belief: Belief | ArrayLike, utility: Callable[[Array], ArrayLike], *, risk_aversion: float = 0.0
) -> float:
    """The posterior mean of `utility`, over a distribution such as `Beta` or over posterior draws.

    With a risk aversion r > 0 it is the certainty equivalent -ln E[exp(-r u)] / r, which for a normal u is
    mean - r variance / 2. So r has the units of 1 / utility.

    >>> from hepuq.bayes import Beta
    >>> round(expected_utility(Beta(7, 5), lambda efficiency: 0.2 + 0.8 * efficiency), 6)
    0.666667
    """
    if isinstance(belief, Belief):
        probabilities, weights = quadrature(2001)
        values = belief.quantile(probabilities)
    else:
        values = np.atleast_1d(as_vector(as_floats(belief, "belief")))
        weights = np.full(len(values), 1.0) / len(values)
    utilities = as_floats(utility(values), "utility")
    if not weights.size or utilities.shape not in ((), weights.shape) or not np.isfinite(utilities).all():
        raise InputError(
            "`utility` must turn an array of values into one finite number for each, and there must be some."
        )
    return float(certainty_equivalent(np.broadcast_to(utilities, weights.shape), weights, risk_aversion))


def certainty_equivalent(utilities: Array, weights: Array, risk_aversion: float) -> Array:
    """The sure utility that is worth as much as the gamble along the last axis."""
    if not 0 <= risk_aversion < np.inf:
        raise InputError(f"The risk aversion is {risk_aversion}. Give zero or a positive number.")
    if risk_aversion == 0:
        return utilities @ weights
    return np.asarray(-special.logsumexp(-risk_aversion * utilities, b=weights, axis=-1) / risk_aversion)


def _probabilities(values: ArrayLike, name: str) -> Array:
    p = as_floats(values, name)
    if p.ndim == 0 or not ((p >= 0).all() and np.allclose(p.sum(axis=-1), 1, rtol=0, atol=1e-5)):
        raise InputError(
            f"`{name}` must be zero or more and add up to 1 along the last axis, which runs over the classes. "
            "For a binary score p, give np.stack([1 - p, p], axis=-1)."
        )
    return p


def _training_fractions(values: ArrayLike, classes: int) -> Array:
    fractions = _probabilities(values, "class fractions")
    if fractions.shape != (classes,) or not fractions.all():
        raise InputError(f"The training set needs one positive fraction for each of the {classes} classes.")
    return fractions
