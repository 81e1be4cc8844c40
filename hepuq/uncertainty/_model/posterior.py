"""The one result of every model-uncertainty method."""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from torch import nn

from hepuq.core import HepuqWarning, InputError, check_version, from_json, write_json
from hepuq.uncertainty._arrays import Floats, finite
from hepuq.uncertainty._model.dataset import Dataset, Task
from hepuq.uncertainty._model.module_draws import LinearisedDraws, ModuleDraws
from hepuq.uncertainty._model.performance import Diagnostics
from hepuq.uncertainty._model.predictive import (
    NoiseCurve,
    Predictive,
    class_probabilities,
    draw_mean,
    split_entropy,
    split_variance,
)
from hepuq.uncertainty._model.shallow_draws import ShallowDraws
from hepuq.uncertainty._model.staged import batches

Draws = ModuleDraws | ShallowDraws

_FORMAT_VERSION = 2
_DESCRIPTION, _ARRAYS = "posterior.json", "draws.safetensors"
_MODULE_DRAWS = {draws.kind: draws for draws in ModuleDraws.__subclasses__()}
_NOISE_EVENTS = 20_000


@dataclass(frozen=True)
class WeightPosterior:
    """A fixed set of functions that the training events leave plausible. `predict` evaluates them on new events.

    The draws are made once, so an event's result does not depend on the events beside it, and each draw keeps whatever
    symmetry the architecture has.
    """

    method: str
    task: Task
    effective_events: float
    """N_eff of the training events."""
    pseudo: bool
    """Whether the training events were weighted. Their weights were then rescaled to sum to N_eff."""
    problems: tuple[str, ...]
    """Why the draws are not to be trusted, such as an unconverged chain."""
    diagnostics: Diagnostics
    """Figures particular to the method, as plain JSON."""
    _draws: Draws
    _noise: NoiseCurve | None
    _scale: float | None
    """The factor on the draws' distances from their mean. None: they give no band."""

    @property
    def valid(self) -> bool:
        return not self.problems

    def predict(self, x: ArrayLike) -> Predictive:
        """The draws for each event of `x`, with their mean and the epistemic and aleatoric parts."""
        events = finite(x, "x", ndim=range(2, 6))
        outputs = draw_outputs(self._draws, events)
        if self._scale is not None and self._scale != 1:
            centre = draw_mean(outputs)
            outputs = centre + (outputs - centre) * self._scale
        if self._noise is None:
            draws = class_probabilities(outputs)
            mean, epistemic, aleatoric = split_entropy(draws)
        else:
            draws = outputs[..., 0]
            mean, epistemic, aleatoric = split_variance(draws, self._noise, self._draws.sizes(events))
        if self._scale is None:
            epistemic = np.full_like(epistemic, np.nan)
        return Predictive(draws, mean, epistemic, aleatoric, self.pseudo, self.problems)

    def save(self, folder: str | Path) -> None:
        """Write the posterior into `folder`, as JSON and safetensors."""
        described = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        described |= {"kind": self._draws.kind, "noise": self._noise, "scale": self._scale}
        write_json(Path(folder, _DESCRIPTION), {"format_version": _FORMAT_VERSION, **described})
        arrays = {name: np.array(value, order="C") for name, value in self._draws.arrays.items()}
        save_file(arrays, Path(folder, _ARRAYS))

    @classmethod
    def load(cls, folder: str | Path, module: nn.Module | None = None) -> WeightPosterior:
        """Read what `save` wrote. `module` gives the architecture, with any weights; a shallow network needs none."""
        try:
            stored = json.loads(Path(folder, _DESCRIPTION).read_bytes())
            check_version(stored, _FORMAT_VERSION, folder)
            method, task, events, pseudo = (stored[key] for key in ("method", "task", "effective_events", "pseudo"))
            draws, noise = _restore(stored["kind"], Path(folder), module), stored["noise"]
            noise = noise and from_json(NoiseCurve, noise)
            problems, scale = tuple(stored["problems"]), stored["scale"] if stored["format_version"] > 1 else 1.0
            return cls(
                method, task, events, pseudo, problems, stored["diagnostics"], draws, noise, scale and float(scale)
            )
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RecursionError, SafetensorError) as error:
            raise InputError(f"{folder} holds no readable posterior ({error}). Fit and save it again.") from error


def assemble(
    method: str,
    draws: Draws,
    training: Dataset,
    holdout: Dataset | None,
    diagnostics: Diagnostics,
    problems: Sequence[str] = (),
    scale: float = 1.0,
) -> WeightPosterior:
    """Measure the noise about the mean of `draws`, and warn if there are `problems`."""
    data = (holdout or training).sample(_NOISE_EVENTS, seed=0)
    outputs = draw_outputs(draws.average if isinstance(draws, LinearisedDraws) else draws, data.x)
    check_outputs(outputs[0], training)
    if not np.isfinite(outputs).all():
        raise InputError(f"{method} gave NaN or infinite predictions. Check the weights of the module.")
    noise = None
    if training.task == "regression":
        noise = NoiseCurve.measure(draw_mean(outputs[..., 0]), draws.sizes(data.x), data, training.odd or draws.odd)
    if problems:
        warnings.warn(f"The {method} posterior is not valid: {'; '.join(problems)}.", HepuqWarning, stacklevel=3)
    described = method, training.task, training.effective_events, training.pseudo, tuple(problems), diagnostics
    return WeightPosterior(*described, draws, noise, None if problems else scale)


def draw_outputs(draws: Draws, x: Floats) -> Floats:
    """Raw outputs, (draws, events, outputs)."""
    return np.concatenate([draws(part) for part in batches(x)], axis=1)


def check_outputs(outputs: Floats, data: Dataset) -> None:
    """Refuse a model whose outputs, (events, outputs), do not fit the task."""
    columns = outputs.shape[1]
    if outputs.ndim != 2 or (data.task == "regression" and columns != 1):
        raise InputError(
            f"The module returns shape {outputs.shape[1:]} for each event. A regression needs one output; "
            "for class logits, build the Dataset with task='classification'."
        )
    if data.task == "classification" and data.y.max() >= max(columns, 2):
        raise InputError(
            f"The labels go up to {data.y.max():g}, but the module returns {columns} logit(s). "
            "Give it one for each class."
        )


def check_draws(count: int, name: str = "draws") -> None:
    if count < 2:
        raise InputError(f"{name} is {count}, but a spread needs at least 2.")


def _restore(kind: str, folder: Path, module: nn.Module | None) -> Draws:
    arrays = load_file(folder / _ARRAYS)
    if kind == ShallowDraws.kind:
        return ShallowDraws(arrays)
    if module is None:
        raise InputError(f"{folder} holds weights but no code. Pass a module of the same architecture.")
    return _MODULE_DRAWS[kind].restore(module, arrays)
