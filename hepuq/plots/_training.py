"""Plots of a network's training and of its performance on events that it never saw."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hepuq.core import Roc
from hepuq.models import Importance, Overtraining, Performance
from hepuq.plots._style import BLUE, COLOURS, GREY, ORANGE, canvas, plain, shortened, styled

MOST_INPUTS = 15


@styled
def training_curves(name: str, record: Performance) -> Figure:
    """The loss of each fold on its training and its stopping events."""
    figure, axes = canvas()
    for index, fold in enumerate(record.folds):
        labels = ("Training events", "Stopping events", "Weights kept") if index == 0 else (None,) * 3
        kept = fold.validation_loss[fold.epoch.index(fold.best_epoch)]
        axes.plot(fold.epoch, fold.loss, ".-", color=BLUE, linewidth=1.2, label=labels[0])
        axes.plot(fold.epoch, fold.validation_loss, "--", color=ORANGE, linewidth=1.2, label=labels[1])
        axes.plot(fold.best_epoch, kept, "o", color="black", label=labels[2])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Epoch", ylabel="Weighted mean loss", title=f"{plain(name)}: {len(record.folds)} folds")
    axes.legend()
    return figure


@styled
def network_checks(name: str, record: Performance) -> Figure:
    """The output on training and test events, beside the importance of the inputs."""
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1.3, 1))
    _overtraining(left, name, record.overtraining)
    _importance(right, record.importance[:MOST_INPUTS])
    return figure


@styled
def roc_curves(name: str, curves: Mapping[str, Roc]) -> Figure:
    """Each class against all others, out of fold. Two classes give one curve."""
    figure, axes = canvas(5.6, 5.2)
    for label, curve in list(curves.items())[: 1 if len(curves) == 2 else None]:
        axes.plot(curve.background, curve.signal, label=f"{plain(label)}: area {curve.area:.3f}")
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.set(xlabel="Efficiency for the other classes", ylabel="Efficiency", xlim=(0, 1), ylim=(0, 1.02))
    axes.set_title(plain(name))
    axes.legend(loc="lower right")
    return figure


def _overtraining(axes: Axes, name: str, shapes: Overtraining) -> None:
    edges = shapes.edges
    for index, (label, group) in enumerate(shapes.groups.items()):
        colour = COLOURS[index % len(COLOURS)]
        axes.stairs(group.test, edges, color=colour, linewidth=1.8, label=plain(label))
        axes.errorbar((edges[1:] + edges[:-1]) / 2, group.train, group.train_error, fmt="o", color=colour)
    axes.set(xlabel=plain(name), ylabel="Fraction of events", title="Lines: test events. Points: training events")
    axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
    axes.legend(loc="upper center")


def _importance(axes: Axes, rows: Sequence[Importance]) -> None:
    places = range(len(rows))
    axes.barh(places, [row.rise for row in rows], xerr=[row.error for row in rows], color=BLUE)
    axes.set_yticks(places, [shortened(row.input, 32) for row in rows], fontsize=10)
    axes.tick_params(axis="y", which="both", length=0)
    axes.invert_yaxis()
    axes.set_xlabel("Rise of the loss when shuffled", loc="center")  # the right end holds the power of ten
    axes.set_title("Inputs")
