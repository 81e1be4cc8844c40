"""Plots of calibration, gates and conformal coverage: of a run's checks, and of the library's own results."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hepuq.core import InputError
from hepuq.plots._frame import LEFT, Panel, joined, legend, name_rows, panel, panels, row_labels
from hepuq.plots._naming import literal
from hepuq.plots._style import BLUE, COLOURS, GREY, plain, shortened, styled, typeset
from hepuq.uncertainty import (
    CoverageCheck,
    CoveredBin,
    CoveredGroup,
    Gate,
    GateCheck,
    Intervals,
    Reliability,
    Sets,
    coverage_profile,
    event_weights,
    finite,
)

MOST_GROUPS, MOST_QUANTITIES = 12, 8
LINES = {"far": ":", "near": "-", "other sample": "--", "training sample": "-."}


@styled
def plot_reliability(
    curves: Reliability | Mapping[str, Reliability], xlabel: str = "Mean score", ylabel: str = "Mean target"
) -> Figure:
    """The reliability diagram of a result of `reliability`, or of several by name. The line is calibrated."""
    named = {"Score": curves} if isinstance(curves, Reliability) else curves
    if not named:
        raise InputError("There is nothing to draw. Give a result of `reliability`.")
    figure, (main, gaps) = joined(2.9, 1.0, left=0.95)
    for n, (label, curve) in enumerate(named.items()):
        look = {"marker": "os^vD"[n % 5], "color": COLOURS[n % len(COLOURS)], "linestyle": ""}
        text = f"{shortened(str(label), 24)}: ECE {curve.ece:.2g} (chance {curve.ece_chance:.2g})"
        for axes, y in (main, curve.observed), (gaps, curve.observed - curve.predicted):
            axes.vlines(curve.predicted, y - curve.error, y + curve.error, color=look["color"])
            axes.plot(curve.predicted, y, label=text, **look)  # type: ignore[arg-type]
    main.axline((curve.predicted[0], curve.predicted[0]), slope=1, color=GREY, linewidth=1, zorder=0)
    gaps.axhline(0, color=GREY, linewidth=1, zorder=0)
    main.set_ylabel(typeset(ylabel))
    gaps.set_xlabel(typeset(xlabel))
    gaps.set_ylabel("Difference", loc="center", fontsize=10.5)
    gaps.ticklabel_format(axis="y", style="plain")
    legend(main)
    return figure


@styled
def gate_curves(name: str, gate: GateCheck) -> Figure:
    """The share of each kind of unusual event that is gated, against the share of normal events."""
    probes = [probe for probe in gate.probes if probe.kind in LINES][: len(COLOURS)]
    figure, (axes,) = panels(Panel(2.8, below=0.85 + 0.195 * (len(probes) + 2)))
    for probe, colour in zip(probes, COLOURS, strict=False):
        label = f"{shortened(probe.name, 44)} ({probe.auroc:.3f})"
        axes.plot(gate.curve, probe.curve, LINES[probe.kind], color=colour, label=label)
    axes.plot(gate.curve, gate.curve, color="black", linewidth=0.8, label="Chance (0.5)")
    axes.axvline(1 - gate.efficiency, color="black", linewidth=0.8, linestyle="--", label="Threshold")
    axes.set(xscale="log", xlim=(min(gate.curve), 1), ylim=(0, 1.03), title=f"{plain(name)}: {gate.method} gate")
    axes.set(xlabel="Gated share of normal events", ylabel="Gated share")
    figure.legend(loc="lower left", title="Events (AUROC)", alignment="left")
    return figure


@styled
def coverage_profiles(name: str, conformal: CoverageCheck) -> Figure:
    """Coverage against each quantity, and by group. Where some are sliced, the others have open points."""
    replaced = (name, f"|{name}|") if {f"{name}.raw", f"|{name}.raw|"} & set(conformal.slices) else ()
    others = {key: bins for key, bins in conformal.against.items() if key not in (*conformal.slices, *replaced)}
    every: list[tuple[str, Sequence[CoveredBin]]] = [*conformal.slices.items(), *others.items()]
    against = dict(every[:MOST_QUANTITIES])
    kinds = (f"{conformal.categories} = ", *["class "] * conformal.by_class)
    promised = [*conformal.slices, *(row.group for row in conformal.groups if row.group.startswith(kinds))]
    shown = conformal.groups[:MOST_GROUPS]
    figure = _profiles(against, shown, conformal.cl, conformal.error, promised if conformal.slices else None)
    figure.axes[0].set_title(plain(name))
    return figure


@styled
def plot_conformal(
    result: Intervals | Sets, targets: ArrayLike, against: Mapping[str, ArrayLike], weights: ArrayLike | None = None
) -> Figure:
    """The share of `targets` that conformal intervals or sets cover, in bins of each named quantity.

    The line is the promised coverage, which holds on average and in any slices, not in each bin.
    """
    covered = result.covers(targets)
    if not against:
        raise InputError("Give at least one quantity to draw the coverage against, such as {'score': scores}.")
    w = event_weights(weights, len(covered))
    bins = {name: coverage_profile(finite(x, name, rows=len(w)), covered, w) for name, x in against.items()}
    figure, promised = _profiles(bins, [], result.guarantee.coverage, 0.0), result.guarantee.coverage
    promise = "no guarantee" if promised is None else f"at least {100 * promised:.4g}% promised"
    figure.axes[0].set_title(f"{covered @ w / w.sum():.1%} covered, {promise}")
    return figure


@styled
def plot_gate(gate: Gate, scores: Mapping[str, ArrayLike], weights: Mapping[str, ArrayLike] | None = None) -> Figure:
    """The gate's threshold on the scores of each named kind of event, with the share of them that it refuses."""
    values = {name: finite(own, name) for name, own in scores.items()}
    if not values or not all(map(len, values.values())):
        raise InputError("Give the scores of some events of each kind, such as {'normal': scores}.")
    figure, axes = panel()
    ends = [end for own in values.values() for end in np.quantile(own, [0.001, 0.995])]
    edges = np.histogram_bin_edges([*ends, *[gate.threshold] * bool(np.isfinite(gate.threshold))], 40)
    for (name, own), colour in zip(values.items(), cycle(COLOURS)):
        w = event_weights((weights or {}).get(name), len(own))
        shares = np.histogram(np.clip(own, edges[0], edges[-1]), edges, weights=w)[0] / w.sum()
        label = f"{shortened(str(name), 28)}: {gate(own) @ w / w.sum():.1%} gated"
        axes.plot(np.repeat(edges, 2)[1:-1], np.repeat(shares, 2), color=colour, label=label)
    if np.isfinite(gate.threshold):
        axes.axvline(gate.threshold, color="black", linewidth=1, linestyle="--", label="Threshold")
    axes.set(xlabel="Score of the gate", ylabel="Share of the events", yscale="log")
    legend(axes)
    return figure


def _profiles(
    against: Mapping[str, Sequence[CoveredBin]],
    groups: Sequence[CoveredGroup],
    cl: float | None,
    error: float,
    promised: Collection[str] | None = None,
) -> Figure:
    def face(label: str) -> str:
        return BLUE if promised is None or label in promised else "white"

    shown, left = row_labels([literal(point.group) for point in groups])
    rows = [Panel(max(2.8 / (len(against) + bool(groups)), 1.1), above=0.05) for _ in against]
    rows += [Panel(0.22 * len(groups) + 0.15, above=0.05, left=max(left, LEFT))] * bool(groups)
    figure, found = panels(rows[0]._replace(above=0.33), *rows[1:])
    for axes, (label, points) in zip(found, against.items(), strict=False):
        at, y, spread = np.reshape([(p.at, 100 * p.coverage, 100 * p.error) for p in points], (-1, 3)).T
        if cl is not None:
            axes.axhspan(100 * (cl - error), 100 * (cl + error), color=GREY, alpha=0.35, linewidth=0)
            axes.axhline(100 * cl, color="black", linewidth=0.8)
        axes.vlines(at, y - spread, y + spread, color=BLUE)
        axes.plot(at, y, "o", color=BLUE, markerfacecolor=face(label))
        axes.set_xlabel(plain(label), fontsize=11)
        axes.set_ylabel("Coverage [%]", loc="center", fontsize=11)
        axes.locator_params(axis="y", nbins=4)
        axes.locator_params(axis="x", nbins=6)
    if groups and cl is not None:
        axes, (x, spread) = found[-1], 100 * np.array([(point.coverage, point.error) for point in groups]).T
        axes.axvspan(100 * (cl - error), 100 * (cl + error), color=GREY, alpha=0.35, linewidth=0)
        axes.axvline(100 * cl, color="black", linewidth=0.8)
        axes.errorbar(x, range(len(groups)), xerr=spread, fmt="none", color=BLUE)
        axes.scatter(x, range(len(groups)), c=[face(point.group) for point in groups], edgecolors=BLUE, zorder=3)
        axes.set_xlabel("Coverage [%]", fontsize=11)
        name_rows(axes, shown)
    return figure
