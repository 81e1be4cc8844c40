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


class StoredSample(_Part):
    files: list[str] | None
    data: bool
    data_driven: bool


class StoredSystematic(_Part):
    files: dict[str, list[str] | None] | None


class StoredCorrection(_Part):
    file: str


class Settings(_Part):
    """The config with every default filled in. config.schema.json has all its keys."""

    title: str | None
    luminosity: float | None
    samples: dict[str, StoredSample]
    corrections: dict[str, StoredCorrection]
    regions: dict[str, _Part]
    systematics: dict[str, StoredSystematic]
    observables: dict[str, StoredObservable]
    inference: StoredInference | None
