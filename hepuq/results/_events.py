"""What was read and selected."""

from typing import Any, TypeAlias

EventsRecord: TypeAlias = Any
