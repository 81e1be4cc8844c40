"""From an observable's `calibration`, `gate` and `conformal` options to a pipeline and the columns that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hepuq.config import Config, ConformalOptions, Observable
from hepuq.core import InputError
from hepuq.events import Inputs, Request, SelectedEvents, Wanted, named_samples
from hepuq.expressions import names_in
from hepuq.models import Target, coefficient_target
from hepuq.symmetry import Feature
from hepuq.uncertainty import FROM_LOGITS, LEARNT_WIDTHS, MOST_SLICES, Kind, Pipeline
from hepuq.workflow._training.examples import target_of, with_truth


def request(config: Config) -> Request:
    """The columns that the safeguards need. Options that cannot work are refused here, before any training."""
    values, inputs = [], {}
    for name, observable in config.observables.items():
        key = ("observables", name)
        with blamed_on(name):
            _check(config, observable)
            if observable.conformal:
                _check_conformal(config, name, observable.conformal)
        values += conditioned_on(name, observable)
        if observable.groups:
            values.append(Wanted(observable.groups, (*key, "groups")))
        if observable.predicts and observable.predicts.value:
            samples = tuple(_reference_samples(config, name))
            values.append(Wanted(observable.predicts.value, (*key, "predicts"), samples))
        if observable.inputs and observable.has_steps and not observable.learnt:
            inputs[name] = Inputs(observable.inputs, maps=("cp", "mirror") if observable.parity == "odd" else ())
        elif (model := observable.outside_model) and observable.has_steps and _uses_features(observable):
            # A gate must not tell an event from its image, so with a parity it sees only the size of each feature.
            sizes = observable.parity in ("odd", "even")
            features = tuple(Feature(f"abs({text})" if sizes else text) for text in model.filled_features)
            inputs[name] = Inputs({}, features=features, maps=("cp", "mirror") if observable.parity == "odd" else ())
    return Request(tuple(values), inputs)


def conditioned_on(name: str, observable: Observable) -> list[Wanted]:
    """The expressions of the categories and the slices, which scoring any event needs."""
    if (conformal := observable.conformal) is None:
        return []
    key = ("observables", name, "conformal")
    categories = [Wanted(conformal.categories, (*key, "categories"))] if conformal.categories else []
    return categories + [Wanted(text, (*key, "slices", text)) for text in conformal.slices if text != name]


def pipeline_of(observable: Observable, kind: Kind, seed: int) -> Pipeline:
    """The steps alone: the roles come from the folds."""
    pipeline = Pipeline(kind, calibration=None, gate=None, seed=seed, width_from="train")
    if calibration := observable.calibration:
        pipeline = replace(pipeline, calibration=calibration.method, bins=calibration.bins)
    if gate := observable.gate:
        pipeline = replace(pipeline, gate=gate.method, efficiency=gate.efficiency)
    if conformal := observable.conformal:
        score = conformal.score or ("hinge" if kind == "logit" else "shortest")
        pipeline = replace(pipeline, conformal=score, cl=conformal.confidence, by_class=conformal.by_class)
    return pipeline


def estimated_by(config: Config, events: SelectedEvents, name: str) -> Target:
    """The samples that an observable's safeguards are fitted on, and what the observable estimates for them."""
    observable, key = config.observables[name], ("observables", name, "predicts")
    if observable.learnt:
        return target_of(config, events, name)
    samples, predicts = _reference_samples(config, name), observable.predicts
    if predicts and predicts.coefficient:
        target = coefficient_target([predicts.coefficient], samples if predicts.samples else None, events, key)
        if observable.parity == "odd" and target.parity == "even":
            raise InputError(f"'{predicts.coefficient}' is CP-even, so an odd expression cannot estimate it.", key)
        return with_truth(target, observable, key[:-1])
    if predicts and predicts.process:
        signal = named_samples([predicts.process], config.processes, (*key, "process"))
        labels = {sample: int(sample not in signal) for sample in (*signal, *samples)}
        return Target("classifier", "even", (predicts.process, "other"), labels)
    target = Target("regressor", "odd" if observable.parity == "odd" else "even", (), dict.fromkeys(samples, 0))
    return (
        replace(target, outputs=(predicts.value,), expression=predicts.value) if predicts and predicts.value else target
    )


@contextmanager
def blamed_on(name: str, prefix: str = "") -> Iterator[None]:
    """Points a refusal at the observable in the config. Its own key is taken as relative, unless it is complete."""
    try:
        yield
    except InputError as error:
        key = error.key if error.key[:1] == ("observables",) else ("observables", name, *error.key)
        raise InputError(prefix + error.message, key) from error


def _check(config: Config, observable: Observable) -> None:
    conformal = observable.conformal
    classifier = _is_classifier(observable)
    if observable.predicts and observable.learnt:
        raise InputError("A network estimates what it learns. Remove this key.", ("predicts",))
    if not (observable.learnt or observable.predicts) and (observable.calibration or conformal):
        message = "This compares the expression with what it estimates. State that under `predicts`."
        raise InputError(message, ("calibration" if observable.calibration else "conformal",))
    if classifier and observable.parity == "odd":
        raise InputError("A probability cannot be odd. Remove `parity`.", ("parity",))
    if _needs_features(observable) and not (observable.inputs or observable.event_features or observable.model):
        message = "A gate or `shift_to` needs the observable's `inputs`, such as {lep: 2, jet: 2}."
        raise InputError(message, ("gate" if observable.gate else "conformal",))
    if conformal and conformal.score == "quantile" and not _has_band(observable):
        raise InputError("This needs a network with at least two `quantiles` under `regress`.", ("conformal", "score"))
    if conformal and conformal.shift_to is not None:
        named_samples([conformal.shift_to], config.processes, ("conformal", "shift_to"))
    if observable.calibration and observable.calibration.method == "platt" and _is_odd(config, observable):
        raise InputError("An intercept would make a CP-odd score asymmetric. Use temperature.", ("calibration",))
    pipeline_of(observable, "logit" if classifier else "value", 0)


def _check_conformal(config: Config, name: str, conformal: ConformalOptions) -> None:
    if conformal.method == "within_fold" and conformal.fraction:
        raise InputError(
            "The method `within_fold` keeps no events from training. Remove this.", ("conformal", "fraction")
        )
    count = sum(cut if isinstance(cut, int) else len(cut) + 1 for cut in conformal.slices.values())
    if count > (most := MOST_SLICES - 30):
        raise InputError(f"These are {count} slices. Use at most {most}.", ("conformal", "slices"))
    if conformal.method != "cv+":
        return
    if not config.observables[name].learnt:
        message = "CV+ combines the networks of the folds, and this observable trains none. Remove this key."
        raise InputError(message, ("conformal", "method"))
    for option in ("slices", "auto_slices", "categories", "by_class", "shift_to"):
        if getattr(conformal, option):
            message = "CV+ only promises an average over all events. Remove this key, or `method`."
            raise InputError(message, ("conformal", option))
    texts = [region.where for region in config.regions.values()] + [each.expression for each in config.define.values()]
    for used in (used for text in texts if text for used in names_in(text)):
        if used in (f"{name}.lower", f"{name}.upper") or used.startswith(f"{name}.in_set_"):
            raise InputError(
                f"A region cuts on {used}. CV+ cannot serve the simulated events that the networks were trained on, so "
                "the cut would treat simulation and data differently. Remove this key.",
                ("conformal", "method"),
            )


def _is_classifier(observable: Observable) -> bool:
    return observable.classify is not None or bool(observable.predicts and observable.predicts.process)


def _is_odd(config: Config, observable: Observable) -> bool:
    if not observable.learnt:
        return observable.parity == "odd"
    parity = observable.regress.parity if observable.regress else config.parities.get((observable.learn or [""])[0])
    return parity == "odd" and observable.symmetry != "none"


def _has_band(observable: Observable) -> bool:
    return observable.regress is not None and len(observable.regress.quantiles or ()) > 1


def _needs_features(observable: Observable) -> bool:
    gate, conformal = observable.gate, observable.conformal
    return bool(conformal and conformal.shift_to) or (gate is not None and gate.method not in FROM_LOGITS)


def _uses_features(observable: Observable) -> bool:
    pipeline = pipeline_of(observable, "logit" if _is_classifier(observable) else "value", 0)
    return _needs_features(observable) or pipeline.conformal in LEARNT_WIDTHS


def _reference_samples(config: Config, name: str) -> list[str]:
    predicts = config.observables[name].predicts
    if predicts and predicts.samples:
        return named_samples(predicts.samples, config.processes, ("observables", name, "predicts", "samples"))
    return [sample for sample, options in config.samples.items() if not options.data]
