"""A user's mistake ends in status 2 and one message that names the place and the cause."""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import uproot
from hypothesis import given, settings, strategies as st
from ruamel.yaml import YAML

from hepuq import InputError
from hepuq.config import load_config
from hepuq.config._loading import validated
from hepuq.core._files import jsonable

ROOT = Path(__file__).parents[2]
SHIPPED = sorted((ROOT / "configs").glob("*.yaml"))
CONFIG = """\
luminosity: 1e-3
samples:
  mc é:
    files: my events.root
    weight: w
selection:
  positive: x > 0
observables:
  size: {expression: x, bins: 2}
luminosity_in_weights: true
"""


@pytest.fixture
def config(tmp_path):
    with uproot.recreate(tmp_path / "my events.root") as file:
        file.mktree("Events", {"x": np.array([1.0, 2, -3]), "w": np.full(3, 0.5), "bad": np.array([1, np.nan, 1])})
    path = tmp_path / "my config.yaml"
    path.write_text(CONFIG, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("weight:", "wieght:", 5, "Did you mean 'weight'?"),
        ("luminosity", "luminosty", 1, "Did you mean 'luminosity'?"),
        ("my events", "no events", 4, "no events.root"),
        ("x > 0", "y > 0", 7, "'y'"),
        ("weight: w", "weight: bad", 5, "NaN"),
        ("x > 0", "x > 99", 7, "keeps no event"),
        ("1e-3", "many", 1, "valid number"),
        ("bins: 2", "bins: 1000000", 9, "between 1 and 1000"),
        ("bins: 2", "parity: odd, learn: c", 9, "inputs"),
        ("    weight: w", "    weight: w\n    weight: x", 6, "duplicate key"),
        ("x > 0", "!w && x > 1", 7, "single quotes"),
        ("x > 0", "! w", 7, "single quotes"),
        ("my events.root", "*.root", 4, "single quotes"),
        ("bins: 2", r'label: "$\tau$"', 9, "single quotes"),
        ("bins: 2", r'label: "$\mu$"', 9, "single quotes"),
        ("x > 0", "x > 0 ? w : 0", 7, "single quotes"),
        ("    weight", "\tweight", 5, "not tabs"),
        ("luminosity: ", "luminosity:\xa0", 2, "no-break space"),
        ("weight: w", "sum_of_weights: Runs", 5, "'events' or 'absolute', not 'Runs'"),
        ("bins: 2}", "bins: 2}\ninference: {parameters: cW}", 10, "No sample has the coefficient 'cW'"),
    ],
)
def test_one_message_with_the_line(config, command, old, new, line, words):
    config.write_text(CONFIG.replace(old, new), encoding="utf-8")
    status, out, error = command("run", config, "-o", config.parent / "run", "--workers", 1)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert error.startswith(f"Error: {config}:{line}: ")
    assert words in error


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.replace("1e-3", "'0.001'").replace("bins: 2", 'bins: "2"').encode(),
        f'version: "1"\n{CONFIG}'.encode(),
        f"---\n{CONFIG.rstrip()}  # the end".encode(),
    ],
)
def test_a_config_as_people_save_it_reads_the_same(config, saved):
    clean = load_config(config)
    config.write_bytes(saved)
    assert load_config(config) == clean
    assert clean.luminosity == 0.001


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "aliases"),
        ("a: &a [*a]", "levels"),
        ("a: " + "[" * 2000, "levels"),
        ("#" * 3_000_000, "bytes"),
        ("samples: !!python/object/apply:print [1]", "tag"),
        ("", "samples"),
    ],
    ids=range(6),
)
def test_limits(config, text, words):
    config.write_text(text)
    with pytest.raises(InputError, match=words):
        load_config(config)


PIECES = [
    *":-[]{},&*!|>'\"%@`#?\n\t \0",
    "null",
    "true",
    ".nan",
    "-1",
    "1e999",
    "2001-13-45",
    "<<: ",
    "0x",
    "é",
    "9" * 30,
]


@settings(max_examples=150)
@given(
    st.sampled_from(SHIPPED),
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=2),
)
def test_a_garbled_config_is_read_or_refused_in_our_words(tmp_path_factory, shipped, edits):
    text = shipped.read_text().replace("../", f"{ROOT}/")
    for place, length, piece in edits:
        at = len(text) * place // 1000
        text = text[:at] + piece + text[at + length :]
    path = tmp_path_factory.getbasetemp() / "garbled.yaml"
    path.write_text(text, encoding="utf-8")
    try:
        assert load_config(path).samples
    except InputError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize("shipped", SHIPPED, ids=lambda path: path.name)
def test_shipped_configs_fit_the_schema_and_survive_being_stored(shipped, tmp_path):
    schema = json.loads((ROOT / "docs/config.schema.json").read_text())
    data = YAML(typ="safe").load(shipped)
    jsonschema.validate(data, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data | {"sample": {}}, schema)
    config = load_config(shipped)
    for hook in config.hooks:
        (tmp_path / hook.stored_path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / hook.stored_path).write_bytes(hook.source)
    assert jsonable(validated(jsonable(config), tmp_path)) == jsonable(config)


def test_the_reference_is_up_to_date(tmp_path):
    subprocess.run([sys.executable, "-m", "hepuq.config", tmp_path], cwd=ROOT, check=True)
    for name in "config.md", "config.schema.json", "results.schema.json":
        texts = [(folder / name).read_bytes() for folder in (ROOT / "docs", tmp_path)]
        if name.startswith("results") and version("pydantic").startswith("2.12."):  # it drops a dataclass's docstring
            texts = [re.sub(rb' *"description": ".*\n', b"", text) for text in texts]
        assert texts[0] == texts[1], "run `make docs`"


def test_light_commands_do_not_import_torch(config):
    commands = [["--help"], ["inspect", "my events.root"], ["cutflow", config.name, "--workers", "1"]]
    script = f"""
import sys, hepuq.cli
for arguments in {commands}:
    hepuq.cli.app(arguments, standalone_mode=False)
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=config.parent, capture_output=True, text=True, check=True)
    assert "positive" in done.stdout
