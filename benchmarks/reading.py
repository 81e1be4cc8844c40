"""Reading, selecting and filling, against the script that a physicist would write; and how memory grows."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import awkward as ak
import numpy as np
import uproot
from numpy.typing import NDArray

from benchmarks._table import Row, cpu_seconds, show
from hepuq.config import load_config
from hepuq.events import cutflow, select

SAMPLE = Path(__file__).parent.parent / "data_samples" / "ttbar_dilepton.root"
BASKET = 100_000
EVENTS = 2_000_000
EDGES = np.linspace(0, 500, 51)
MASS = "(lep[0] + lep[1]).mass"
CONFIG = """
samples:
  ttbar: {files: events.root, weight: genWeight}
objects:
  lep: {from: Lepton, where: pt > 20 && abs(eta) < 2.4}
  jet: {from: Jet, where: pt > 30}
selection:
  two leptons: count(lep) == 2
  opposite sign: sum(lep.charge) == 0
  two jets: count(jet) >= 2
  missing momentum: MET_pt > 20
"""


def write(folder: Path, events: int) -> Path:
    """Copies of the ttbar sample with fresh event numbers. LZ4 is quick to decode, so it hides no overhead."""
    with uproot.open(SAMPLE) as file:
        stored = file["Events"].arrays(entry_stop=BASKET)
    columns = {name: stored[name] for name in ("run", "luminosityBlock", "event", "genWeight", "MET_pt")}
    for kind, fields in {"Lepton": "pt eta phi mass charge", "Jet": "pt eta phi mass"}.items():
        columns[kind] = ak.zip({field: stored[f"{kind}_{field}"] for field in fields.split()})
    folder.mkdir()
    with uproot.recreate(folder / "events.root", compression=uproot.LZ4(1)) as file:
        tree = file.mktree("Events", {name: values.type.content for name, values in columns.items()})
        for start in range(0, events, BASKET):
            tree.extend({**columns, "event": np.arange(start, start + BASKET, dtype=np.uint64)})
    (folder / "config.yaml").write_text(CONFIG)
    return folder / "config.yaml"


def by_hand(path: Path) -> NDArray[np.float64]:
    """It reads no event numbers, sorts nothing and checks nothing."""
    branches = [
        "genWeight",
        "MET_pt",
        "Jet_pt",
        *(f"Lepton_{field}" for field in ("pt", "eta", "phi", "mass", "charge")),
    ]
    histogram = np.zeros(len(EDGES) - 1)
    for events in uproot.iterate({path: "Events"}, branches, step_size=5 * BASKET):
        good = (events.Lepton_pt > 20) & (abs(events.Lepton_eta) < 2.4)
        keep = (ak.sum(good, axis=1) == 2) & (ak.sum(events.Lepton_charge[good], axis=1) == 0)
        keep = keep & (ak.sum(events.Jet_pt > 30, axis=1) >= 2) & (events.MET_pt > 20)

        def pairs(field: str, events: Any = events, chosen: Any = good & keep) -> NDArray[np.float64]:
            return ak.to_numpy(ak.flatten(events[f"Lepton_{field}"][chosen])).astype(float).reshape(-1, 2)

        pt, eta, phi, mass = map(pairs, ("pt", "eta", "phi", "mass"))
        momentum = np.array([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)])
        energy = np.sqrt((momentum**2).sum(0) + mass**2)
        squared = energy.sum(1) ** 2 - (momentum.sum(2) ** 2).sum(0)
        histogram += np.histogram(np.sqrt(squared), EDGES, weights=ak.to_numpy(events.genWeight[keep]).astype(float))[0]
    return histogram


def by_hepuq(config: Path) -> NDArray[np.float64]:
    """The stage that `hepuq run` uses, which also hashes, stores the events and selects their CP and mirror images."""
    sample = select(load_config(config), config.parent, [MASS]).samples["ttbar"]
    return np.histogram(sample.nominal[f"value/{MASS}"], EDGES, weights=sample.weight())[0]


def peak_megabytes(config: Path) -> float:
    """Read from /proc, because the peak that `wait` reports starts at that of the parent process."""
    script = (
        "import sys, atexit; from hepuq.cli import main;"
        "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])); main()"
    )
    command = [sys.executable, "-c", script, "cutflow", os.fspath(config), "--json", "--workers", "1"]
    return int(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1]) / 1024


def measure() -> list[Row]:
    with TemporaryDirectory() as scratch:
        small, large = write(Path(scratch, "small"), EVENTS // 10), write(Path(scratch, "large"), EVENTS)
        np.testing.assert_allclose(by_hepuq(small), by_hand(small.with_name("events.root")), rtol=1e-9)
        rounds = [
            [
                cpu_seconds(lambda: by_hepuq(large)),
                cpu_seconds(lambda: cutflow(load_config(large))),
                cpu_seconds(lambda: by_hand(large.with_name("events.root"))),
            ]
            for _ in range(5)
        ]
        stage, counting, script = np.min(rounds, axis=0)
        memory = peak_megabytes(large), peak_megabytes(small)
    return [
        Row("Read, select and fill 2 million events", "s", stage, "uproot and awkward", script, "<= 1.3"),
        Row("Cutflow of the same", "s", counting, "uproot and awkward", script),
        Row("Peak memory of `hepuq cutflow`", "MB", memory[0], "a tenth of the events", memory[1], "< 1.2"),
    ]


if __name__ == "__main__":
    show(measure())
