"""When chains stop, on chains whose mixing is known."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hepuq import InputError
from hepuq.bayes import _rounds
from hepuq.bayes._convergence import diagnose_networks
from hepuq.bayes._nuts import StepSize
from hepuq.bayes._rounds import Chains, threads


class Autoregressive:
    """An effective sample size of (1 - memory) / (1 + memory) for each state. It diverges with long steps."""

    def __init__(self, memory, rng, longest=np.inf):
        self.memory, self.rng, self.longest, self.value = memory, rng, longest, rng.normal()
        self.step, self.divergences, self.taken = StepSize(0.8, 1.0), 0, 0

    def advance(self, tune):
        self.value = self.memory * self.value + (1 - self.memory**2) ** 0.5 * self.rng.normal()
        self.divergences += self.step.tuned > self.longest
        self.taken += 1
        return self.value


def sampled(memory, budget, seed=1, draws=100, **options):
    chains = [Autoregressive(memory, rng, **options) for rng in np.random.default_rng(seed).spawn(4)]
    with ThreadPoolExecutor(1) as pool:
        traces, found = Chains(chains, pool).sample(
            lambda traces, divergences: diagnose_networks(np.array(traces)[..., None], {}, divergences), budget, draws
        )
    assert chains[0].taken <= budget
    return len(traces[0]), found


def test_chains_run_for_as_long_as_they_need_and_no_longer_than_their_budget():
    (quick, first), (slow, second), (stuck, third) = (sampled(memory, 3000) for memory in (0.0, 0.9, 0.999))
    assert quick == 100 < slow < stuck == 3000
    assert (first.converged, second.converged, third.converged) == (True, True, False)


def test_chains_keep_as_many_states_as_there_are_to_be_draws():
    assert sampled(0.0, 3000, draws=1000)[0] == 250


def test_no_chains_stop_by_chance_before_they_meet_the_limits(monkeypatch):
    def early_stops():
        """The true effective sample size is 100 only at the end of the budget."""
        return sum(sampled(0.905, 500, seed)[0] < 500 for seed in range(60))

    assert early_stops() == 0
    monkeypatch.setattr(_rounds, "clearly_converged", lambda found: found.converged)
    assert early_stops() > 0


def test_after_a_divergence_chains_start_again_with_shorter_steps_or_are_flagged():
    assert sampled(0.0, 1000, longest=0.3)[1].converged
    assert "diverged" in sampled(0.0, 1000, longest=0.0)[1].problems[0]


def test_no_workers_are_refused():
    with pytest.raises(InputError, match="workers is 0"), threads(0):
        pass
