"""Plots of calibration, gates and conformal coverage."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hepuq.plots._style import BLUE, COLOURS, GREY, ORANGE, canvas, plain, ratio_canvas, shortened, styled
from hepuq.uncertainty import CoverageCheck, Covered, GateCheck, Reliability

MOST_GROUPS = 12
LINES = {"far": ":", "near": "-", "other sample": "--", "training sample": "-."}


@styled
def reliability_diagram(curves: Mapping[str, Reliability], xlabel: str, ylabel: str) -> Figure:
    """The mean target against the mean score."""
    figure, main, gaps = ratio_canvas()
    for (label, curve), colour, marker in zip(curves.items(), (ORANGE, BLUE), "so", strict=False):
        predicted, observed, error = curve.predicted, curve.observed, curve.error
        legend = f"{plain(label)}: ECE {curve.ece:.2g} (chance {curve.ece_chance:.2g})"
        main.errorbar(predicted, observed, error, fmt=marker, color=colour, label=legend)
        gaps.errorbar(predicted, observed - predicted, error, fmt=marker, color=colour)
    main.axline((predicted[0], predicted[0]), slope=1, color=GREY, linewidth=1, zorder=0)
    gaps.axhline(0, color=GREY, linewidth=1, zorder=0)
    main.set_ylabel(plain(ylabel))
    gaps.set(xlabel=plain(xlabel), ylabel="Difference")
    main.legend(loc="best")
    return figure


@styled
def gate_curves(name: str, gate: GateCheck) -> Figure:
    """The share of each kind of unusual event that is gated, against the share of normal events."""
    figure, axes = canvas(8.6, 4.8)
    probes = [probe for probe in gate.probes if probe.kind in LINES]
    for probe, colour in zip(probes, COLOURS, strict=False):
        label = f"{plain(probe.name[:32])} ({probe.auroc:.3f})"
        axes.plot(gate.curve, probe.curve, LINES[probe.kind], color=colour, label=label)
    axes.plot(gate.curve, gate.curve, color="black", linewidth=0.8, label="Chance (0.5)")
    axes.axvline(1 - gate.efficiency, color="black", linewidth=0.8, linestyle="--", label="Threshold")
    axes.set(xscale="log", xlim=(min(gate.curve), 1), ylim=(0, 1.03), title=f"{plain(name)}: {gate.method} gate")
    axes.set(xlabel="Gated share of normal events", ylabel="Gated share")
    figure.legend(loc="outside right center", title="Events (AUROC)", title_fontsize=11)
    return figure


@styled
def coverage_profiles(name: str, conformal: CoverageCheck) -> Figure:
    """Coverage against each quantity, and by group."""
    groups = conformal.groups[:MOST_GROUPS]
    count = len(conformal.against) + bool(groups)
    figure = Figure(figsize=(max(3.2 * count, 6.4), 4.2), layout="constrained")
    panels = figure.subplots(1, count, sharey=True, squeeze=False)[0]
    for axes, (label, points) in zip(panels, conformal.against.items(), strict=False):
        _coverage(axes, [point.at for point in points], points, conformal)
        axes.set_xlabel(plain(label))
        axes.locator_params(axis="x", nbins=4)
    if groups:
        _coverage(panels[-1], range(len(groups)), groups, conformal)
        labels = [shortened(point.group, 24) for point in groups]
        panels[-1].set_xticks(range(len(groups)), labels, rotation=35, ha="right", fontsize=9)
        panels[-1].set_xlim(-0.5, len(groups) - 0.5)
        panels[-1].tick_params(axis="x", which="minor", length=0)
    panels[0].set(ylabel="Coverage", title=plain(name))
    return figure


def _coverage(axes: Axes, at: Sequence[float], points: Sequence[Covered], conformal: CoverageCheck) -> None:
    cl, error = conformal.cl, conformal.error
    axes.axhspan(cl - error, cl + error, color=GREY, alpha=0.35, linewidth=0)
    axes.axhline(cl, color="black", linewidth=0.8)
    axes.errorbar(at, [p.coverage for p in points], [p.error for p in points], fmt="o", color=BLUE)
