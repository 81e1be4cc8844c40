"""Names as YAML reads them back."""

import json
import re
from collections.abc import Iterable


def yaml_text(value: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_][\w.]*", value) and value.lower() not in ("null", "true", "false")
    return value if plain else json.dumps(value, ensure_ascii=False)


def yaml_list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(yaml_text, values))}]"
