"""The hierarchical shallow network, of fixed or variable size."""

from collections.abc import Sequence

import numpy as np

from hepuq.bayes._convergence import PROBE_EVENTS, check_lengths, diagnose_networks, thinned
from hepuq.bayes._shallow_chains import Chains, Hyperprior
from hepuq.core import InputError, as_floats, jsonable, require
from hepuq.uncertainty import (
    Dataset,
    Diagnostics,
    Floats,
    ShallowDraws,
    WeightPosterior,
    assemble,
    check_draws,
    standardised_images,
    with_image_axis,
)

_FIRST_EVENTS = 10.0


def shallow_network(
    training: Dataset,
    *,
    units: int = 4,
    variable_size: bool = False,
    signs: Sequence[int] = (1,),
    holdout: Dataset | None = None,
    chains: int = 4,
    warmup: int = 400,
    samples: int = 2000,
    draws: int = 100,
    seed: int,
) -> WeightPosterior:
    """The posterior of y = sum_j beta_j logistic(gamma_j . x) + noise, with hierarchical priors on beta and gamma.

    The model and the Metropolis-within-Gibbs sampler are those of Mueller and Rios Insua, Neural Computation 10 (1998)
    749. With `variable_size` there is a linear term too, and reversible jumps move between 0 and `units` hidden units
    under a geometric prior, so the draws average over architectures.

    For an equivariant network give x as (events, images, inputs), and in `signs` the factor by which each image's map
    multiplies f. With x = stack([event, mirror image], axis=1) and signs = (1, -1), every draw is exactly odd.

    Chains that have not converged give a warning and a result that is not `valid`.
    """
    require("arviz_stats", "bayes")
    check_lengths(chains, warmup, samples)
    check_draws(draws)
    image_signs = _checked_signs(training, signs, units)
    images = with_image_axis(training.x).astype(float)
    centre, scale = images.mean(axis=(0, 1)), _deviation(images.std(axis=(0, 1)))
    offset = 0.0 if image_signs.sum() == 0 else float(np.average(training.y, weights=training.weights))
    unit = float(_deviation(np.sqrt(np.mean(np.square(training.y - offset)))))
    sampler = Chains(
        standardised_images(training.x, image_signs, centre, scale),
        image_signs,
        np.tile((training.y - offset) / unit, (chains, 1)),
        training.counts,
        Hyperprior(0 if variable_size else units, units),
        np.random.default_rng(seed),
    )
    _warm_up(sampler, warmup)
    trace = _record(sampler, samples)
    arrays = {"signs": image_signs, "centre": centre, "scale": scale, "offset": np.array(offset)}
    arrays |= {name: thinned(trace[name], draws) * unit for name in ("linear", "beta")}
    arrays["gamma"] = thinned(trace["gamma"], draws)
    method = "reversible_jump" if variable_size else "shallow_network"
    return assemble(method, ShallowDraws(arrays), training, holdout, *_verdict(sampler, trace, unit))


def _checked_signs(training: Dataset, signs: Sequence[int], units: int) -> Floats:
    if training.task != "regression":
        raise InputError("The shallow network has Gaussian noise, so it cannot classify. Use `hmc` or `variational`.")
    if units < 1:
        raise InputError(f"units is {units}. Give at least 1.")
    if training.x.ndim > 3:
        raise InputError(f"x has shape {training.x.shape}. Give (events, inputs) or (events, images, inputs).")
    values = as_floats(signs, "signs").copy()
    if not len(values) or (np.abs(values) != 1).any() or values.sum() not in (0, len(values)):
        raise InputError(f"signs is {tuple(signs)}. Give all +1 for an even network, or half -1 for an odd one.")
    return values


def _deviation(values: Floats) -> Floats:
    """A constant needs no scaling."""
    return np.where(values > 0, values, 1.0)


def _warm_up(sampler: Chains, sweeps: int) -> None:
    """Turn the likelihood up over the first half, so that a chain is not trapped in the mode nearest its start."""
    counts = sampler.counts
    for power in np.geomspace(min(1.0, _FIRST_EVENTS / counts.sum()), 1.0, sweeps // 2):
        sampler.counts = counts * power
        sampler.sweep()
    sampler.counts = counts
    for _ in range(sweeps - sweeps // 2):
        sampler.sweep()
    sampler.improper = 0


def _record(sampler: Chains, samples: int) -> dict[str, Floats]:
    """Each quantity as (chains, samples, ...)."""
    rows = []
    for _ in range(samples):
        sampler.sweep()
        state = {name: np.array(getattr(sampler, name)) for name in ("linear", "beta", "gamma", "tau", "size")}
        rows.append(state | {"fitted": sampler.fitted[:, :PROBE_EVENTS].copy()})
    return {name: np.stack([row[name] for row in rows], axis=1) for name in rows[0]}


def _verdict(sampler: Chains, trace: dict[str, Floats], unit: float) -> tuple[Diagnostics, list[str]]:
    """Diagnostics and problems."""
    prior, noise = sampler.prior, unit / np.sqrt(trace["tau"])
    size = {"size": trace["size"]} if prior.variable else {}
    convergence = diagnose_networks(trace["fitted"], {"noise": noise} | size)
    diagnostics: Diagnostics = {"convergence": jsonable(convergence), "noise": float(noise.mean())}
    problems = list(convergence.problems)
    if sampler.improper:
        problems.append(f"negative weights made {sampler.improper} proposals improper, so more events are needed")
    if prior.variable:
        shares = np.bincount(trace["size"].astype(int).ravel(), minlength=prior.most_units + 1) / trace["size"].size
        diagnostics |= {"size_prior": prior.size_probabilities.tolist(), "size_posterior": shares.tolist()}
    return diagnostics, problems
