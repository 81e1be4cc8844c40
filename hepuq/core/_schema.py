"""What all parts of the config share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from hepuq.core._errors import InputError, suggest


class Strict(BaseModel):
    """A config section. The docstring under each attribute is its entry in the schema and the reference page.

    A validator raises `ValueError`, or `InputError` with a key that is relative to the section.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known:
                    hint = suggest(str(key), known) or f" The keys here are: {', '.join(known)}."
                    raise InputError(f"Unknown key '{key}'.{hint}", (key,))
        return given


def base_folder(info: ValidationInfo) -> Path:
    """The folder that relative paths start from."""
    return (info.context or {}).get("base", Path())


@dataclass(frozen=True)
class Shorthand:
    key: str

    def __call__(self, given: Any) -> Any:
        if isinstance(given, bool):
            return {} if given else None
        return given if given is None or isinstance(given, dict | BaseModel) else {self.key: given}


def shorthand(key: str) -> BeforeValidator:
    """Lets a section be written as the value of one key: `gate: knn` for `gate: {method: knn}`. `true` is `{}`."""
    return BeforeValidator(Shorthand(key))


def listed(given: Any) -> Any:
    """Lets a list of one item be written without brackets."""
    return given if given is None or isinstance(given, list | tuple) else [given]


Names = Annotated[list[str], BeforeValidator(listed)]
