"""The histograms of one observable as inference gets them, and their stored form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from hepuq.frequentist import Channel, Granularity, Template


@dataclass(frozen=True)
class Axis:
    """What the bins of a channel mean: the intervals between `edges`, then the `extra` bins."""

    label: str
    edges: tuple[float, ...]
    """Finite. The outer bins also hold the events beyond them."""
    extra: tuple[str, ...] = ()
    """Even bins that are no interval: events at exactly zero, events stopped by a gate."""


@dataclass(frozen=True)
class FitTemplates:
    """One fit: a channel per region, for one observable. results.json holds these under `templates`."""

    observable: str
    parity: Literal["odd", "even", "none"]
    channels: tuple[Channel, ...]
    axes: tuple[Axis, ...]
    halves: tuple[tuple[Channel, ...], ...] = ()
    """The channels again from two disjoint halves of the simulation, each scaled to the full luminosity."""
    truncated: Mapping[float, tuple[Channel, ...]] = field(default_factory=dict)
    """The channels again with the EFT terms kept only in events below each mass cut of the validity scan."""
    granularity: tuple[Granularity, ...] = ()
    """For each channel."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "FitTemplates":
        return cls(
            stored["observable"],
            stored["parity"],
            _channels(stored["channels"]),
            tuple(Axis(axis["label"], tuple(axis["edges"]), tuple(axis["extra"])) for axis in stored["axes"]),
            tuple(map(_channels, stored["halves"])),
            {float(cut): _channels(channels) for cut, channels in stored["truncated"].items()},
            tuple(
                Granularity(np.array(each["fourth"], float), tuple(each["samples"]), np.array(each["coarsest"]))
                for each in stored.get("granularity", ())
            ),
        )


def _channels(stored: list[Mapping[str, Any]]) -> tuple[Channel, ...]:
    return tuple(
        Channel(
            name=channel["name"],
            templates=tuple(map(_template, channel["templates"])),
            monomials=tuple(map(tuple, channel["monomials"])),
            covariance=np.array(channel["covariance"], float),
            signs=np.array(channel["signs"], np.int64),
            mirror=np.array(channel["mirror"], np.int64),
            odd=tuple(map(tuple, channel["odd"])),
            observed=None if channel["observed"] is None else np.array(channel["observed"], float),
        )
        for channel in stored
    )


def _template(stored: Mapping[str, Any]) -> Template:
    return Template(
        stored["name"],
        tuple(stored["monomial"]),
        np.array(stored["yields"], float),
        {name: (np.array(up, float), np.array(down, float)) for name, (up, down) in stored["shapes"].items()},
        {name: (up, down) for name, (up, down) in stored["normalizations"].items()},
    )
