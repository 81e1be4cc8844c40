"""hepuq overwrites only what it wrote itself."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import uproot

STORED = Path(__file__).parent.parent / "stored" / "format-1"
PLAIN = {"samples": {"s": {"files": "mc.root"}}, "observables": {"x": {"expression": "x"}}}


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def finished(write, rng, run):
    write("mc.root", Events={"event": np.arange(200), "x": rng.normal(size=200)})
    assert run(PLAIN).status == 0


@pytest.fixture
def left_alone(command):
    def check(*arguments):
        before = contents()
        status, _, error = command(*arguments)
        return (status, "left alone" in error, contents()) == (2, True, before)

    return check


@pytest.mark.usefixtures("finished")
@pytest.mark.parametrize("target", ["mc.root", "other.root", "link.root", "run/report.html", "run/inputs.json"])
def test_inputs_results_and_other_programs_files_stay(write, left_alone, target):
    write("other.root", Friends={"selected": np.ones(3, bool), "region": np.zeros(3, int)})
    Path("link.root").symlink_to("other.root")
    assert left_alone("apply", "run", "mc.root", "-o", target)
    assert left_alone("export", "run", "--format", "root", "-o", target)


@pytest.mark.parametrize(
    ("tool", "output", "in_the_way"),
    [
        ("pyhf", "w.json", "w_patchset.json"),
        ("combine", "card.txt", "card_shapes.root"),
        ("root", ".", "histograms.root"),
        ("hepdata", "out", "out/submission.yaml"),
        ("hepdata", "out.zip", "out.zip"),
    ],
)
def test_an_export_replaces_itself_until_it_is_edited(command, left_alone, tool, output, in_the_way):
    arguments = ("export", STORED, "--format", tool, "-o", output)
    assert [command(*arguments)[0] for _ in range(2)] == [0, 0]
    with Path(in_the_way).open("ab") as file:
        file.write(b"# mine")
    assert left_alone(*arguments)


@pytest.mark.usefixtures("finished")
def test_a_friend_tree_is_replaced_until_it_is_an_input(command, run, left_alone):
    assert [command("apply", "run", "mc.root", "-o", "friend.root")[0] for _ in range(2)] == [0, 0]
    assert left_alone("apply", "run", "friend.root", "-o", "friend.root")
    assert (
        run(PLAIN | {"samples": {"s": {"files": "fr*.root"}}, "selection": {"s": "selected"}}, output="b").status == 0
    )
    assert left_alone("export", "b", "--format", "root", "-o", "friend.root")


@pytest.mark.parametrize("beside", ["friend.drift.json", "friend.gated.csv"])
def test_the_files_beside_a_friend_tree_stay(samples, write, left_alone, beside):
    with uproot.open(samples / "twb_dilepton.root") as file:
        write("few.root", Events=file["Events"].arrays(filter_name="/^[^n]/", entry_stop=200, how=dict))
    Path(beside).write_text("mine")
    assert left_alone("apply", STORED, "few.root", "-o", "friend.root", "--run-hooks")


@pytest.mark.usefixtures("finished")
def test_a_run_keeps_what_the_user_added_or_edited(run):
    other = PLAIN | {"observables": {"y": {"expression": "2 * x"}}}
    (plot,) = Path("run/plots").glob("*x*.pdf")
    wanted = plot.with_name(plot.name.replace("_x_", "_y_"))
    for path in (plot, wanted):
        path.write_text("mine")
    assert run(other).refused(wanted.name, "left alone")
    wanted.unlink()
    assert run(other).status == 0
    assert plot.read_text() == "mine"
    Path("run/report.html").write_text("annotated")
    assert run(other).refused("report.html", "left alone")


@pytest.mark.usefixtures("finished")
def test_a_run_replaces_results_that_were_cut_short_or_stored_in_format_1(run):
    Path("run/results.json").write_bytes(Path("run/results.json").read_bytes()[:100])
    assert run(PLAIN).status == 0
    shutil.copytree(STORED, "old")
    assert run(PLAIN, output="old").status == 0
    assert not Path("old/models").exists()


def test_a_result_that_is_not_valid_is_not_exported(command):
    shutil.copytree(STORED, "run")
    results = Path("run/results.json")
    results.write_text(results.read_text().replace('"valid": true', '"valid": false'))
    for tool in ("pyhf", "combine", "root", "hepdata", "onnx"):
        status, _, error = command("export", "run", "--format", tool, "-o", "out")
        assert (status, "not valid" in error, Path("out").exists()) == (2, True, False)
