import errno

import numpy as np
import pytest

from hepuq import HepuqWarning, InputError
from hepuq.core import Pool, Table, TableWriter, claimed, published, warn


def publish(folder, files, fail=False):
    with claimed(folder), published(folder, "run") as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_text(text)
        if fail:
            raise OSError(errno.ENOSPC, "No space left on device")


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_foreign_folder_is_left_alone(tmp_path):
    (tmp_path / "results.json").write_text("my thesis")
    for target in (tmp_path, tmp_path / "results.json"):
        with pytest.raises(InputError, match="not made by hepuq"):
            publish(target, {"results.json": "new"})
    assert contents(tmp_path) == {"results.json": b"my thesis"}


def test_a_second_run_is_kept_out_until_the_first_ends(tmp_path):
    with claimed(tmp_path), pytest.raises(InputError, match="Another run"):
        publish(tmp_path, {"results.json": "second"})
    publish(tmp_path, {"results.json": "third"})
    assert (tmp_path / "results.json").read_text() == "third"


def test_new_results_replace_ours_and_keep_the_users_files(tmp_path):
    publish(tmp_path, {"results.json": "old", "plots/a.png": "old", "models/x/y": "old"})
    (tmp_path / "plots/mine.png").write_text("mine")
    publish(tmp_path, {"results.json": "new", "plots/b.png": "new"})
    assert {p.name for p in (tmp_path / "plots").iterdir()} == {"mine.png", "b.png"}
    assert not (tmp_path / "models").exists()


def test_a_failed_write_leaves_earlier_results_whole(tmp_path):
    publish(tmp_path, {"results.json": "old", "plots/a.png": "old"})
    before = contents(tmp_path)
    with pytest.raises(OSError, match="No space"):
        publish(tmp_path, {"results.json": "new", "plots/a.png": "new"}, fail=True)
    assert contents(tmp_path) == before


def test_workers_bring_their_warnings_home():
    with pytest.warns(HepuqWarning) as caught:
        list(Pool(2).map(warn, ["one", "two"]))
    assert [str(warning.message) for warning in caught] == ["one", "two"]


def test_a_table_returns_what_was_appended(tmp_path):
    values = np.arange(12.0).reshape(6, 2)
    with TableWriter(tmp_path) as writer:
        for rows in (slice(0, 0), slice(0, 4), slice(4, 6)):
            writer.append({"value/a / b": values[rows], "none": values[rows, :0]})
    table = Table(tmp_path)
    assert np.array_equal(table["value/a / b"], values)
    assert table["none"].shape == (6, 0)
