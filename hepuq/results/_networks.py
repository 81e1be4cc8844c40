"""What the networks achieved on events that they never saw."""

from typing import Any, TypeAlias

NetworkRecord: TypeAlias = Any
