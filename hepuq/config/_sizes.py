"""Limits on the size of networks and samplers, which the config alone decides."""

from hepuq.config._analysis import Config
from hepuq.config._observable import Observable
from hepuq.core import InputError, Key

MOST_OBJECTS = 100
MOST_WEIGHTS = 20_000_000
MOST_KEPT_WEIGHTS = 500_000_000
MOST_SAMPLES = 1_000_000
_FEATURES_PER_PAIR = 5


def check_sizes(config: Config) -> None:
    """Refuse what would exhaust the memory or never finish."""
    for name, observable in config.observables.items():
        key = ("observables", name)
        _at_most(sum(observable.inputs.values()), MOST_OBJECTS, "objects", "Give fewer.", (*key, "inputs"))
        if observable.learnt:
            _check_network(observable, key)
    if config.bayes is not None:
        samples = config.bayes.chains * config.bayes.draws
        _at_most(samples, MOST_SAMPLES, "draws in all chains", "Give fewer.", ("bayes", "draws"))


def _check_network(observable: Observable, key: Key) -> None:
    weights = _weights(observable)
    _at_most(weights, MOST_WEIGHTS, "weights", "Give fewer or narrower layers.", (*key, "network", "hidden"))
    if (options := observable.model_uncertainty) is None:
        return
    key = (*key, "model_uncertainty")
    samples = (options.chains or 2) * ((options.warmup or 0) + (options.samples or 0))
    _at_most(max(samples, options.steps or 0), MOST_SAMPLES, "samples or steps", "Give fewer.", key)
    # Where the config leaves a number to its default, the smallest default stands in.
    copies = {
        "ensemble": options.members or 5,
        **dict.fromkeys(("swa", "swag", "linearised_laplace", "kronecker_laplace"), options.draws or 32),
    }.get(options.method, 1)
    if options.method in ("hmc", "variational") and options.layers != "last":
        whole = (options.method, options.layers) == ("hmc", "all")
        copies = (options.chains or 2) * (options.samples or 300) if whole else options.draws or 32
    kept = weights * copies * observable.training.folds
    remedy = "Give fewer members, draws or folds, or a smaller network."
    _at_most(kept, MOST_KEPT_WEIGHTS, "weights in all folds and copies", remedy, key)


def _weights(observable: Observable) -> int:
    """About how many the network has. A module of the user's is not counted."""
    design, objects = observable.network, sum(observable.inputs.values())
    if design.module is not None:
        return 0
    pairs = objects * (objects + 1) // 2 if design.features != "cartesian" and design.backbone == "mlp" else objects
    inputs = _FEATURES_PER_PAIR * pairs + len(observable.event_features)
    return sum(below * width for below, width in zip([inputs, *design.hidden], design.hidden, strict=False))


def _at_most(count: int, limit: int, what: str, remedy: str, key: Key) -> None:
    if count > limit:
        raise InputError(f"This asks for {count:,} {what}, and the limit is {limit:,}. {remedy}", key)
