"""The config that a run stored. Its files and hooks may be gone, so only what a reader needs is looked at."""

from pydantic import BaseModel, ConfigDict


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class StoredObservable(_Part):
    learn: list[str] | None


class StoredValidity(_Part):
    mass: str


class StoredInference(_Part):
    parameters: list[str]
    validity: StoredValidity | None


class Settings(_Part):
    """The config with every default filled in. config.schema.json has all its keys."""

    title: str | None
    luminosity: float | None
    observables: dict[str, StoredObservable]
    inference: StoredInference | None
