"""Whether a fit has enough simulation: how well the simulation errors themselves are known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hepuq.frequentist._eft import Terms
from hepuq.frequentist._specification import Floats
from hepuq.frequentist._templates import Channel

LARGEST_DOUBT = 0.45  # as from five equal events in every bin
FEW_EVENTS = 5  # in a bin
SHAPELESS = 15  # a sample with so few events in all could be in any bin


@dataclass(frozen=True)
class Granularity:
    """How much one channel's simulation errors rest on single events. The arrays are (bins, terms)."""

    fourth: Floats
    """The sum of w^4, which is the variance of the sum of w^2."""
    samples: tuple[str, ...]
    coarsest: NDArray[np.int64]
    """Which of `samples` gives most of `fourth`."""

    @classmethod
    def of(
        cls, fourths: Mapping[str, Floats], events: Mapping[str, Floats], mirror: NDArray[np.int64]
    ) -> "Granularity":
        """From each sample's sums of w^4 and numbers of events in each bin.

        A bin that a sample barely reaches gets one more event, as heavy as those next to it: it may have missed one.
        A sample that is too small to have a shape may have missed one anywhere.
        """
        parts = []
        for name, fourth in fourths.items():
            beside = [np.pad(x, [(1, 1), (0, 0)]) for x in (fourth, events[name][:, None])]
            heavy, many = (x[:-2] + x[2:] for x in beside)
            count = max(events[name].sum(), 1)
            anywhere = fourth.sum(axis=0) / count * min(SHAPELESS / count, 1) ** 2
            missed = np.maximum(heavy / np.maximum(many, 2), anywhere)
            whole = fourth + (events[name][:, None] < FEW_EVENTS) * missed
            parts.append(np.where((mirror == np.arange(len(mirror)))[:, None], whole, (whole + whole[mirror]) / 16))
        return cls(np.sum(parts, axis=0), tuple(fourths), np.argmax(parts, axis=0))


@dataclass(frozen=True)
class Doubt:
    """The relative error of the variance of the bins, averaged with the information that each holds."""

    size: float
    bins: tuple[int, ...]
    """Those that give most of it, counted through the channels."""
    sample: str


def simulation_doubt(
    channels: Sequence[Channel],
    granularity: Sequence[Granularity],
    tested: Mapping[str, float],
    best: Mapping[str, float],
    terms: Terms,
) -> Doubt:
    """How far the Gaussian simulation errors can be trusted in the test of `tested` against `best`.

    A bin's variance is V = n + sum w^2, with the error sqrt(sum w^4). Where few heavy events make up V, it comes out
    too small just when the yield does, and the interval undercovers. Bins of k equal events that outweigh the data
    give a doubt of 1 / sqrt(k). Mirror bins count as their sum and their difference, whose errors are separate.
    """
    information, errors, names = [], [], []
    for channel, grain in zip(channels, granularity, strict=True):
        form, yields = channel.parametrisation, channel.yields
        at, centre = (form.factors(point) * form.kept(point, linear=terms == "linear") for point in (tested, best))
        paired = (channel.mirror != np.arange(len(channel.mirror)))[:, None]
        odd = (form.signs < 0) & paired
        poisson = np.maximum(yields @ at + (yields @ at)[channel.mirror], 1e-9) / np.where(paired[:, 0], 4, 2)
        shares, doubts = np.zeros(len(yields)), np.zeros(yields.shape)
        for part in odd, ~odd:
            variance = poisson + np.einsum("bi,bij,bj->b", part * at, channel.covariance, part * at)
            fourth = part * at**4 * grain.fourth
            error = np.sqrt(np.maximum(fourth.sum(axis=1), 1e-300))
            share = ((part * yields) @ (at - centre)) ** 2 / variance / (1 + paired[:, 0])
            shares += share
            doubts += fourth * (share / error / variance)[:, None]
        information += shares.tolist()
        errors += doubts.sum(axis=1).tolist()
        names += [grain.samples[i] for i in grain.coarsest[np.arange(len(yields)), doubts.argmax(axis=1)]]
    order = np.argsort(errors)[::-1]
    worst = tuple(int(i) for i in order[:3] if errors[i] >= errors[order[0]] / 4)
    return Doubt(sum(errors) / max(sum(information), 1e-300), worst, names[order[0]])
