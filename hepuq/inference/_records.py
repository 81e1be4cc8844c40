"""BRIDGE"""

from collections.abc import Sequence
from typing import Any

Record = Any


def matching(records: Sequence[Record], **labels: Any) -> list[Record]:
    """The records with these labels."""
    return [record for record in records if all(record.get(key) == value for key, value in labels.items())]
