"""The JSON Schemas of the config and of results.json, and the config's reference page."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from hepuq.config._analysis import Config
from hepuq.config._yaml import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from hepuq.core import Shorthand, json_schema, listed
from hepuq.results import RunRecord

Schema = Mapping[str, Any]

INTRODUCTION = f"""# Config reference

<!-- `make docs` writes this page from hepuq/config. -->

A config is a YAML file in UTF-8. Paths in it are relative to it. An unknown or repeated key is an error. Put an
expression in single quotes when it starts with `!` or `*`, or holds `: `. A config may have {MAX_BYTES:,} bytes,
{MAX_VALUES:,} values and {MAX_DEPTH} levels. Hooks (`file.py:function`) run as Python code,
so read a config's hooks before you run it.

For completion and checks in an editor, start the file with
`# yaml-language-server: $schema=PATH/TO/docs/config.schema.json`.
"""
TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "mapping"}


class _AsTyped(GenerateJsonSchema):
    """Also admits the short forms that the validators expand."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        full, function = super().function_before_schema(schema), schema["function"]["function"]
        if isinstance(function, Shorthand):
            return {"anyOf": [full, {"type": ["string", "number", "boolean", "array"], "x-short-for": function.key}]}
        if function is listed:
            return {"anyOf": [full, *(o["items"] for o in full.get("anyOf", [full]) if "items" in o)]}
        return full

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def reference_files() -> dict[str, str]:
    schema = Config.model_json_schema(schema_generator=_AsTyped)
    sections = {"Config": schema}
    for section in (pending := [schema]):
        for name in _references(section["properties"]):
            if name not in sections:
                sections[name] = schema["$defs"][name]
                pending.append(sections[name])
    page = "\n".join([INTRODUCTION, *(_section(name, section) for name, section in sections.items())])
    schemas = {"config.schema.json": schema, "results.schema.json": json_schema(RunRecord)}
    return {name: json.dumps(each, indent=1, ensure_ascii=False) + "\n" for name, each in schemas.items()} | {
        "config.md": page
    }


def _references(part: Any) -> Iterator[str]:
    if isinstance(part, Mapping) and "$ref" in part:
        yield part["$ref"].rpartition("/")[2]
    if isinstance(part, Mapping | list):
        for item in part.values() if isinstance(part, Mapping) else part:
            yield from _references(item)


def _section(name: str, section: Schema) -> str:
    lines = [
        f"## {name}",
        "",
        section.get("description", ""),
        "",
        "| Key | Value | Default | Meaning |",
        "|---" * 4 + "|",
    ]
    for key, field in section["properties"].items():
        default = "" if field.get("default") in (None, {}, []) else f"`{json.dumps(field['default'])}`"
        cells = f"`{key}`", _kind(field), "required" if key in section.get("required", ()) else default
        row = (" ".join(cell.split()).replace("|", r"\|") for cell in (*cells, field.get("description", "")))
        lines.append(f"| {' | '.join(row)} |")
    return "\n".join(lines) + "\n"


def _kind(field: Schema) -> str:
    if "$ref" in field:
        name = next(_references(field))
        return f"[{name}](#{name.lower()})"
    if "x-short-for" in field:
        return f"just its `{field['x-short-for']}`"
    if "anyOf" in field:
        return ", or ".join(dict.fromkeys(_kind(option) for option in field["anyOf"] if option.get("type") != "null"))
    if "enum" in field or "const" in field:
        return ", ".join(f"`{value}`" for value in field.get("enum") or [field["const"]])
    if field.get("type") == "array":
        items = [field["items"]] if "items" in field else field.get("prefixItems", [])
        return f"[{', '.join(map(_kind, items))}{', …' * ('items' in field)}]"
    if isinstance(field.get("additionalProperties"), Mapping):
        return f"{{name: {_kind(field['additionalProperties'])}}}"
    words = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
    limits = [f"{word} {field[key]:g}" for key, word in words.items() if key in field]
    kind = field.get("type", "anything")
    return f"{TYPES.get(kind, kind)} {', '.join(limits)}".strip()
