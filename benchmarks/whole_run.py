"""configs/ttbar.yaml from files to report on all cores, with the shipped samples and with ten times their events."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import uproot
from ruamel.yaml import YAML

from benchmarks._table import Row, show

CONFIG = Path(__file__).parent.parent / "configs" / "ttbar.yaml"
TIMES = 10


def enlarged(folder: Path) -> Path:
    """The same analysis on ten copies of each file, with new event numbers and a tenth of the weight.

    Copies fluctuate together, so this run rightly warns that its templates are not even within their errors.
    """
    config = YAML(typ="safe").load(CONFIG.read_text().replace("../", f"{CONFIG.parent.parent}/"))
    for name, sample in config["samples"].items():
        with uproot.open(sample["files"]) as source:
            events = source["Events"].arrays(filter_name=lambda branch: not branch.startswith("n"), how=dict)
            generated = float(source["Runs"]["genEventSumw"].array()[0])
        for copy in range(TIMES):
            with uproot.recreate(folder / f"{name}_{copy}.root", compression=uproot.LZMA(1)) as file:
                file.mktree("Events", events | {"run": events["run"] + copy})
        sample |= {"files": f"{name}_*.root", "sum_of_weights": TIMES * generated}
    (folder / "config.yaml").write_text(json.dumps(config))
    return folder / "config.yaml"


def cost(config: Path, output: Path) -> tuple[float, float]:
    """Wall seconds, and the peak in GB of the run and its workers together, with shared pages counted once."""
    start, peak = time.perf_counter(), 0
    run = psutil.Popen([sys.executable, "-m", "hepuq", "run", config, "-o", output], stdout=subprocess.DEVNULL)
    while run.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(process.memory_full_info().pss for process in (run, *run.children(recursive=True))))
        time.sleep(0.5)
    if run.returncode:
        raise RuntimeError(f"The run of {config} failed.")
    return time.perf_counter() - start, peak / 1e9


def measure() -> list[Row]:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        seconds, memory = cost(CONFIG, folder / "shipped")
        more_seconds, more_memory = cost(enlarged(folder), folder / "enlarged")
    return [
        Row("The demo with ten times the events", "s", more_seconds, "the demo", seconds, "<= 12"),
        Row("Its peak memory, all processes", "GB", more_memory, "the demo", memory, "under 4 GB"),
    ]


if __name__ == "__main__":
    show(measure())
