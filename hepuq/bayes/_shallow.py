"""The hierarchical shallow network, of fixed or variable size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from hepuq.bayes._convergence import Convergence, check_lengths, diagnose_networks, probe_rows, require_sampler, thinned
from hepuq.bayes._reduction import learnt_directions
from hepuq.bayes._rounds import Chains, threads
from hepuq.bayes._shallow_chains import Hyperprior, Network, Problem, ShallowChain
from hepuq.core import InputError, as_floats, jsonable
from hepuq.uncertainty import (
    Dataset,
    Diagnostics,
    Floats,
    Indices,
    ShallowDraws,
    WeightPosterior,
    assemble,
    check_draws,
    standardised_images,
    with_image_axis,
)

_UNITS, _MOST_UNITS = 16, 32
_DIRECTIONS, _SPARE_PER_EVENT = 8, 5
_CORRECTIONS, _COMPARED_STATES = 3, 40


def shallow_network(
    training: Dataset,
    *,
    units: int | None = None,
    variable_size: bool = False,
    signs: Sequence[int] = (1,),
    holdout: Dataset | None = None,
    events: int | None = None,
    noise_sizes: ArrayLike | None = None,
    chains: int = 4,
    warmup: int = 80,
    samples: int = 3000,
    draws: int = 100,
    workers: int | None = None,
    seed: int,
) -> WeightPosterior:
    """The posterior of y = sum_j beta_j tanh(gamma_j . x) + noise, whose priors have scales that the events choose.

    There are 16 hidden `units` by default. With `variable_size` there is a linear term too, and reversible jumps move
    between 0 and `units` (32) hidden units under a geometric prior, so the draws average over architectures (Mueller
    and Rios Insua, Neural Computation 10 (1998) 749).

    For an equivariant network give x as (events, images, inputs), and in `signs` the factor by which each image's map
    multiplies f. With x = stack([event, mirror image], axis=1) and signs = (1, -1), every draw is exactly odd.

    With `events`, the posterior is that of so many training events, chosen at random. If that leaves five times as many
    others, these reduce the inputs to at most 8 linear combinations. `noise_sizes` is the noise of each training event
    up to a constant; by default all have the same.

    The chains run in `workers` threads (default: all cores) until they have converged, or kept `samples` states each.
    Chains that have not converged by then give a warning and a result that is not `valid`.
    """
    require_sampler()
    check_lengths(chains, warmup, samples)
    check_draws(draws)
    units = (_MOST_UNITS if variable_size else _UNITS) if units is None else units
    image_signs, sizes = _checked_signs(training, signs, units), _checked_sizes(training, noise_sizes)
    rng, prior = np.random.default_rng(seed), Hyperprior(0 if variable_size else units, units)
    used, spare = _split(len(training), events, rng)
    data = _part(training, used)
    with threads(workers) as pool:
        frame, unit = _frame(training, image_signs, sizes, spare, seed)
        inputs, targets = standardised_images(data.x, frame), (data.y - frame["offset"]) / unit
        signed = _Signed(inputs, image_signs, targets, data.counts)
        problem = Problem(inputs, image_signs, targets, np.abs(data.counts) / signed.net, sizes[used], prior)
        team = Chains([ShallowChain(problem, own) for own in rng.spawn(chains)], pool)
        pilot = _warm_up(team, problem, signed, warmup)
        traces, convergence = team.sample(partial(_judge, inputs[probe_rows(len(data))], problem), samples, draws)
    states = [state for trace in traces for state in trace]
    diagnostics: Diagnostics = {
        "convergence": jsonable(convergence),
        "samples": len(traces[0]),
        "noise": float(np.mean([state.noise for state in states]) * unit * signed.net),
    }
    if "directions" in frame:
        diagnostics["directions"] = frame["directions"].shape[1]
    if variable_size:
        shares = np.bincount([len(state.beta) for state in states], minlength=units + 1) / len(states)
        diagnostics |= {"size_prior": prior.size_probabilities.tolist(), "size_posterior": shares.tolist()}
    kept = ShallowDraws(frame | _stored(thinned(states, draws), unit))
    problems = [*convergence.problems, *signed.problems(pilot, states)]
    method = "reversible_jump" if variable_size else "shallow_network"
    return assemble(method, kept, data, holdout, diagnostics, problems)


@dataclass(frozen=True)
class _Signed:
    """Events with signed weights w, and targets that stand for them under the weights |w|.

    A negative power of the likelihood rewards a network that flees from that event, without limit. So each target is
    replaced by f + sign(w) (y - f) / net, for a pilot fit f. At f the log likelihood then has the gradient that the
    signed weights give, and the scatter of these targets holds what the cancellations cost.
    """

    inputs: Floats
    signs: Floats
    targets: Floats
    counts: Floats

    @property
    def net(self) -> float:
        """sum w / sum |w|."""
        return float(self.counts.sum() / np.abs(self.counts).sum())

    def fitted(self, states: Sequence[Network]) -> Floats:
        return np.array([state(self.inputs, self.signs) for state in thinned(states, _COMPARED_STATES)])

    def reflected(self, pilot: Floats) -> Floats:
        return pilot + np.sign(self.counts) * (self.targets - pilot) / self.net

    def problems(self, pilot: Floats | None, states: Sequence[Network]) -> list[str]:
        """The posterior must agree with the last pilot, or a further correction would move it again."""
        if pilot is None:
            return []
        fitted = self.fitted(states)
        if np.square(fitted.mean(axis=0) - pilot).sum() <= fitted.var(axis=0).sum():
            return []
        return ["the correction for negative weights has not settled: give more events"]


def _warm_up(team: Chains[Network], problem: Problem, signed: _Signed, warmup: int) -> Floats | None:
    """Returns the last pilot fit, if there are negative weights. Each correction for them lengthens the warm-up."""
    pilot = None
    traces = team.advance(max(warmup, 1), tune=True)
    for _ in range(_CORRECTIONS if (signed.counts < 0).any() else 0):
        pilot = signed.fitted([state for trace in traces for state in trace[len(trace) // 2 :]]).mean(axis=0)
        problem.targets = signed.reflected(pilot)
        traces = team.advance(1 + warmup // 4, tune=True)
    return pilot


def _judge(probes: Floats, problem: Problem, traces: list[list[Network]], divergences: int) -> Convergence:
    others = {"noise": np.array([[state.noise for state in trace] for trace in traces])}
    if problem.prior.variable:
        others["size"] = np.array([[len(state.beta) for state in trace] for trace in traces])
    predictions = np.array([[state(probes, problem.signs) for state in trace] for trace in traces])
    return diagnose_networks(predictions, others, divergences)


def _frame(
    training: Dataset, signs: Floats, sizes: Floats, spare: Indices, seed: int
) -> tuple[dict[str, Floats], float]:
    """The arrays of `ShallowDraws` that all draws share, and the target's unit."""
    images = with_image_axis(training.x)
    offset = 0.0 if signs.sum() == 0 else float(np.average(training.y, weights=training.weights))
    unit = float(_deviation(np.sqrt(np.mean(np.square(training.y - offset)))))
    centre, scale = images.mean(axis=(0, 1), dtype=float), _deviation(images.std(axis=(0, 1), dtype=float))
    frame = {"signs": signs, "centre": centre, "scale": scale, "offset": np.array(offset)}
    if len(centre) > _DIRECTIONS and len(spare) >= _SPARE_PER_EVENT * (len(training) - len(spare)):
        others, targets = standardised_images(training.x[spare], frame)[..., 1:], (training.y[spare] - offset) / unit
        weights = np.abs(training.weights[spare]) / sizes[spare] ** 2
        frame["directions"] = learnt_directions(others, signs, targets, weights, _DIRECTIONS, seed)
    return frame, unit


def _stored(states: Sequence[Network], unit: float) -> dict[str, Floats]:
    """The arrays of each draw. They are those of logistic units: tanh(z) = 2 logistic(2 z) - 1."""
    linear = np.array([state.linear for state in states])
    most = max(len(state.beta) for state in states)
    beta, gamma = np.zeros((len(states), most)), np.zeros((len(states), most, linear.shape[1]))
    for index, state in enumerate(states):
        beta[index, : len(state.beta)], gamma[index, : len(state.beta)] = state.beta, state.gamma
    linear[:, 0] -= beta.sum(axis=1)
    return {"linear": unit * linear, "beta": 2 * unit * beta, "gamma": 2 * gamma}


def _split(count: int, events: int | None, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """The rows that the likelihood holds, and the others in random order."""
    if events is not None and events < 1:
        raise InputError(f"events is {events}. Give at least 1, or None for all.")
    used, spare = np.split(rng.permutation(count), [events or count])
    return np.sort(used), spare


def _part(training: Dataset, rows: Indices) -> Dataset:
    if len(rows) == len(training):
        return training
    return Dataset(training.x[rows], training.y[rows], training.weights[rows], odd=training.odd)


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


def _checked_sizes(training: Dataset, noise_sizes: ArrayLike | None) -> Floats:
    """Scaled so that the mean of 1 / size^2 is 1."""
    sizes = np.ones(len(training)) if noise_sizes is None else as_floats(noise_sizes, "noise_sizes")
    if sizes.shape != training.y.shape or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError(f"noise_sizes must hold one positive number for each of the {len(training)} training events.")
    return np.asarray(sizes * np.sqrt(np.mean(sizes**-2)))


def _deviation(values: Floats) -> Floats:
    """A constant needs no scaling."""
    return np.where(values > 0, values, 1.0)
