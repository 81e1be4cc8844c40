"""The posterior on one or two couplings, from the likelihood that the frequentist fit uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from hepuq.bayes._belief import Array
from hepuq.bayes._convergence import FEWEST_DRAWS, DetailedConvergence, diagnose, require_sampler
from hepuq.bayes._coordinates import Coordinates
from hepuq.bayes._coupling_chain import ChainTask, run_chain
from hepuq.bayes._density import Density, Segments, marginalised, normalised, volumes
from hepuq.bayes._jumps import Jumps
from hepuq.bayes._marginal import Laplace, Prior, Priors, Target, credibility, laplace
from hepuq.bayes._panels import Tabulated, tabulate
from hepuq.core import Executor, InputError, Serial, suggest, warn
from hepuq.frequentist import Data, Model, with_room

_ATTEMPTS = ((1.0, 2.0), (0.6, 0.0), (0.25, 0.0))
"""The fraction of the tuned step that is taken, and the tolerance of the coordinates."""
_BATCHES_PER_CHAIN = 4
_EVALUATIONS = 150_000
_GRID_VALUES = 10_000_000


@dataclass(frozen=True)
class CredibleInterval:
    """The densest region that holds the probability `cl`. With two modes it may be two segments."""

    cl: float
    segments: Segments
    edge_errors: Segments
    """The Monte Carlo error of each edge; 0 for Laplace's method, whose error is not statistical."""
    at_prior_edge: bool
    """Whether the region ends where the prior does, so that the prior and not the data sets that edge."""
    valid: bool


@dataclass(frozen=True, eq=False)
class Posterior:
    """The result of `posterior`. Unless it is `valid`, `problems` says why its numbers cannot be trusted."""

    priors: Mapping[str, Prior]
    method: Literal["nuts", "laplace"]
    problems: tuple[str, ...]
    axes: tuple[Array, ...] = field(repr=False)
    density: Array = field(repr=False)
    """The joint density of the couplings on the grid `axes`."""
    model: Model = field(repr=False)
    data: Data = field(repr=False)
    convergence: DetailedConvergence | None = None
    draws: Mapping[str, Array] = field(default_factory=dict, repr=False)
    """For NUTS, the values (chains, draws) of every free parameter."""
    jump_rate: float | None = None
    """For NUTS, the fraction of the jumps in the couplings that were accepted."""
    _batches: Array | None = field(default=None, repr=False)

    @property
    def valid(self) -> bool:
        return not self.problems

    @property
    def periodic(self) -> list[str]:
        """The couplings whose range is a whole period, so that a region can leave at one end and enter at the other."""
        return [name for name in self.priors if self.model.periods[self.model.index(name)]]

    def marginal(self, parameter: str | None = None) -> Density:
        """The density of one coupling, with its `mean`, `std`, `quantile`, `cdf` and `modes`."""
        axis = self._axis(parameter)
        return Density(self.axes[axis], marginalised(self.axes, self.density, axis))

    def interval(self, cl: float = 0.6827, parameter: str | None = None) -> CredibleInterval:
        """The highest-density credible interval of one coupling."""
        axis, marginal = self._axis(parameter), self.marginal(parameter)
        segments = marginal.segments(cl)
        edges = np.array(segments)
        errors = np.zeros_like(edges)
        if self._batches is not None:
            errors = _edge_errors(marginal.grid, marginalised(self.axes, self._batches, axis), edges, cl)
        bounds = self.model.bounds[self.model.index(name := list(self.priors)[axis])]
        touches = name not in self.periodic and bool(
            np.isclose(edges[..., None], bounds, rtol=0, atol=1e-3 * marginal.std).any()
        )
        return CredibleInterval(cl, segments, tuple(map(tuple, errors.tolist())), touches, self.valid)

    def levels(self, cls: Sequence[float]) -> Array:
        """The values of `density` whose contours enclose these probabilities."""
        order = np.argsort(-self.density, axis=None)
        enclosed = np.cumsum((self.density * volumes(self.axes)).ravel()[order])
        return np.asarray(np.interp(cls, enclosed, self.density.ravel()[order]))

    def beyond_bounds(self, parameter: str, sides: tuple[bool, bool] = (True, True)) -> float:
        """About the probability that the tails on these `sides` would add if a coupling's range were twice as wide."""
        density, bounds = self.marginal(parameter), self.model.bounds[self.model.index(parameter)]
        return float(np.interp(bounds, density.grid, density.values, left=0, right=0) @ (np.abs(bounds) * sides))

    def _axis(self, parameter: str | None) -> int:
        names = list(self.priors)
        if parameter is None and len(names) == 1:
            return 0
        if parameter not in names:
            raise InputError(f"Name one of the couplings {names} as `parameter`.{suggest(parameter or '', names)}")
        return names.index(parameter)


def posterior(
    model: Model,
    data: Data,
    priors: Priors,
    *,
    method: Literal["nuts", "laplace"] = "nuts",
    seed: int = 0,
    chains: int = 4,
    draws: int = 500,
    executor: Executor | None = None,
) -> Posterior:
    """The posterior on one or two couplings, with every other free parameter marginalised.

    `priors` names the couplings, and may map each to a `Prior`; the default is flat between the model's bounds.
    A bound that a workspace leaves to its default is moved to where the likelihood is negligible.

    `laplace` integrates the nuisances by Laplace's method on an adaptive grid of the couplings. It takes milliseconds
    and needs no extra. `nuts` is exact up to its Monte Carlo error. It samples all parameters with NUTS (Hoffman
    and Gelman, JMLR 15 (2014) 1593), and after each trajectory proposes jumps in the couplings from the Laplace grid,
    which gives separate modes their right weights.

    >>> from hepuq.frequentist import Parameter, Sample, Scale
    >>> model = Model([Parameter("s", 1.0, (0, 50))], [Sample("signal", [1.0], [Scale("s")]), Sample("rest", [3.0])])
    >>> round(posterior(model, model.observe([0]), "s", method="laplace").interval(0.9).segments[0][1], 2)
    2.3
    """
    if method not in ("nuts", "laplace"):
        raise InputError(f"There is no method {method!r}. Use 'nuts' or 'laplace'.")
    if np.ndim(data.counts) != 1:
        raise InputError("A posterior is for one experiment. Pick one of these with data[i].")
    target = Target.of(model, priors)
    free_factors = model.open[target.nuisances].any(axis=1) & (model.precision[target.nuisances] == 0)
    for name, prior in target.priors.items():
        if (prior.range is None and model.open[model.index(name)].any()) or free_factors.any():
            target = Target.of(with_room(target.model, data, name), priors)
    target = target.centred_on(data)
    marginal = laplace(target, data)
    result = Posterior(
        target.priors, "laplace", marginal.problems, marginal.table.axes, marginal.density, target.model, data
    )
    if method == "nuts":
        result = _sampled(result, target, marginal, seed, chains, draws, executor or Serial())
    if not result.valid:
        warn(f"The posterior on {' and '.join(target.priors)} cannot be trusted: {'; '.join(result.problems)}.")
    return result


def credible_covers(
    model: Model,
    datasets: Data,
    tested: Mapping[str, float],
    cls: Sequence[float],
    rng: np.random.Generator,
    *,
    priors: Priors | None = None,
) -> Array:
    """For `coverage_study`: whether each pseudo-experiment's credible interval (by Laplace's method) holds the truth.

    That is 1 or 0, and NaN where the posterior could not be computed.
    """
    if len(tested) != 1:
        raise InputError("A credible interval is on one coupling. Test one at a time.")
    ((name, value),) = tested.items()
    needed = credibility(Target.of(model, priors or name), datasets, name, value)[:, None]
    return np.where(np.isnan(needed), np.nan, needed <= np.asarray(cls))


def markov_chain(
    result: Posterior, *, draws: int, start: float, seed: tuple[int, int], jumps: type[Jumps] = Jumps
) -> Array:
    """The couplings (draws, couplings) of one unchecked chain, from the quantile `start`, to calibrate the sampler."""
    target = Target.of(result.model, result.priors)
    marginal = laplace(target, result.data)
    stride, tolerance = _ATTEMPTS[0]
    coordinates, move = Coordinates.around(target, result.data, marginal, tolerance), jumps.following(marginal)
    return run_chain(ChainTask(coordinates, move, draws, start, seed, stride))["couplings"]


def _edge_errors(grid: Array, batches: Array, edges: Array, cl: float) -> Array:
    """By the jackknife over batches of draws. A single batch would be too noisy to have the same segments."""
    size = len(batches)
    others = [np.ravel(Density(grid, rest).segments(cl)) for rest in (batches.sum(axis=0) - batches) / (size - 1)]
    shifts = np.array([np.abs(edges[..., None] - other).min(axis=-1) for other in others])
    return np.asarray(np.sqrt((size - 1) * np.mean(shifts**2, axis=0)))


def _sampled(
    start: Posterior, target: Target, marginal: Laplace, seed: int, chains: int, draws: int, executor: Executor
) -> Posterior:
    """From chains that start across the whole posterior. If they fail, all run again with more care."""
    if chains < 2 or draws < FEWEST_DRAWS:
        raise InputError(f"Convergence can only be judged from at least 2 chains of {FEWEST_DRAWS} draws.")
    require_sampler()
    starts, jumps = list(enumerate(np.linspace(0.01, 0.99, chains))), Jumps.following(marginal)
    for stride, tolerance in _ATTEMPTS:
        coordinates = Coordinates.around(target, start.data, marginal, tolerance)
        tasks = [ChainTask(coordinates, jumps, draws, quantile, (seed, i), stride) for i, quantile in starts]
        runs = list(executor.map(run_chain, tasks, label="Sampling the posterior"))
        couplings, u = (np.array([run[key] for run in runs]) for key in ("couplings", "u"))
        values = coordinates.place(couplings, u).values
        named = {target.model.names[i]: values[..., i] for i in (*target.couplings, *target.nuisances)}
        convergence = _convergence(named, list(target.priors), sum(int(run["divergences"]) for run in runs))
        if not convergence.divergences and (convergence.converged or tolerance == 0):
            break
    table, batches = _conditional_densities(coordinates, marginal.table, couplings, u)
    unresolved = () if table.resolved else ("the posterior has finer structure than its grid",)
    return replace(
        start,
        method="nuts",
        problems=(*convergence.problems, *_missed_modes(start, named), *unresolved),
        axes=table.axes,
        density=batches.mean(axis=0),
        convergence=convergence,
        draws=named,
        jump_rate=float(np.mean([run["jumps"] for run in runs])),
        _batches=batches,
    )


def _convergence(draws: Mapping[str, Array], couplings: Sequence[str], divergences: int) -> DetailedConvergence:
    """The usual limits for the couplings. Among dozens of nuisances chance alone would break those."""
    strict = diagnose({name: draws[name] for name in couplings}, divergences=divergences)
    nuisances = {name: values for name, values in draws.items() if name not in couplings}
    if not nuisances:
        return strict
    loose = diagnose(nuisances, max_rhat=1.05, min_ess=100)
    rhat, ess, problems = max(strict.rhat, loose.rhat), min(strict.ess, loose.ess), strict.problems + loose.problems
    quantities = {**strict.quantities, **loose.quantities}
    return DetailedConvergence(not problems, rhat, ess, divergences, problems, quantities)


def _missed_modes(approximate: Posterior, draws: Mapping[str, Array]) -> list[str]:
    """Chains that all stay in one mode agree with each other, so R-hat cannot see this."""
    return [
        f"the chains hardly visit the mode at {name} = {mode.position:.3g}"
        for name in approximate.priors
        for mode in approximate.marginal(name).modes()
        if mode.probability > 0.01
        and np.mean((mode.lower <= draws[name]) & (draws[name] <= mode.upper)) < mode.probability / 10
    ]


def _conditional_densities(
    coordinates: Coordinates, pilot: Tabulated, couplings: Array, u: Array
) -> tuple[Tabulated, Array]:
    """For batches of draws, the mean of the exact density of the couplings given each draw's u.

    That converges to the marginal density, as a histogram of the draws does, but is smooth and far less noisy
    (Gelfand and Smith, J. Am. Stat. Assoc. 85 (1990) 398).
    """
    chains, draws = u.shape[:2]
    batches = chains * _BATCHES_PER_CHAIN
    affordable = min(_EVALUATIONS // pilot.nodes, _GRID_VALUES // pilot.log_density.size, chains * draws)
    per_batch = max(affordable // batches, 1) if u.size else 1
    kept = u.reshape(chains * draws, -1)[np.linspace(0, chains * draws - 1, batches * per_batch).astype(int)]

    def log_density(points: Array) -> Array:
        blocks = np.array_split(kept, min(len(kept), 1 + len(kept) * len(points) // 4000))
        return np.concatenate([coordinates.log_density(points, block[:, None]) for block in blocks])

    window = pilot.window()
    window[:, 0] = np.minimum(window[:, 0], couplings.min(axis=(0, 1)))
    window[:, 1] = np.maximum(window[:, 1], couplings.max(axis=(0, 1)))
    table = tabulate(log_density, window)
    densities = normalised(table.axes, np.exp(table.log_density))
    return table, densities.reshape(batches, per_batch, *densities.shape[1:]).mean(axis=1)
