"""Processes for which hepuq ships no sample. They are generated on first use, and pass through a simple detector.

That has the resolutions of the parton-level files in data_samples, and takes jets up to |eta| = 4.7.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pylhe
import uproot
import vector

from analyses.studies._madgraph import generate
from analyses.studies._study import OUTPUT

FOLDER, EVENTS = OUTPUT / "processes", 60_000
CUTS = {"ptl": 10.0, "etal": 2.5, "ptj": 20.0, "etaj": 4.7, "pta": 30.0}
PHOTON, BOTTOM, HIGGS = 22, 5, 25


@dataclass(frozen=True)
class Process:
    """`higgs` is the particle that a final Higgs boson is decayed to, in a pair."""

    definition: str
    couplings: tuple[str, ...]
    inputs: dict[str, int]
    higgs: int = PHOTON
    cuts: dict[str, float] = field(default_factory=CUTS.copy)


_TOPS = "(t > b w+ NP=0, w+ > l+ vl), (t~ > b~ w- NP=0, w- > l- vl~)"
_BOSONS = ("triple", "moment")
PROCESSES = {
    "wgamma": Process("p p > w a NP<=1 QED<=2, w > l v", _BOSONS, {"lep": 1, "photon": 1, "met": 1}),
    "ww": Process("p p > w+ w- NP<=1 QED<=2, w+ > l+ vl, w- > l- vl~", _BOSONS, {"lep": 2, "met": 1}),
    "zh": Process("p p > z h NP<=1 QED<=2, z > l+ l-", ("higgs",), {"lep": 2, "jet": 2}, BOTTOM),
    "wh": Process("p p > w h NP<=1 QED<=2, w > l v", ("higgs",), {"lep": 1, "jet": 2, "met": 1}, BOTTOM),
    "vbf": Process("p p > h j j $$ w+ w- z NP<=1 QCD=0", ("higgs",), {"photon": 2, "jet": 2}),
    "h4l": Process("b b~ > h > e+ e- mu+ mu- / a NP<=1", ("higgs",), {"lep": 4}, cuts={"ptl": 5.0, "drll": 0.1}),
    "single_top": Process(
        "q q > top j $$ w+ w- NP<=1 QCD=0, (top > bottom w NP<=1, w > l v)", ("dipole",), {"lep": 1, "jet": 2, "met": 1}
    ),
    "tth": Process(f"g g > t t~ h NP<=1 QED<=1, {_TOPS}", ("yukawa",), {"lep": 2, "photon": 2, "jet": 2, "met": 1}),
}
NAMES = [f"{name}.{coupling}" for name, process in PROCESSES.items() for coupling in process.couplings]
COLLECTIONS = {"lep": "Lepton", "photon": "Photon", "jet": "Jet", "met": "MET"}


def process_config(name: str) -> dict[str, Any]:
    """The config, with default settings, of one of the `NAMES`."""
    label, coupling = name.split(".")
    process, file = PROCESSES[label], (FOLDER / f"{label}.root").resolve()
    if not file.exists():
        lhe = generate(FOLDER / label, process.definition, process.couplings, EVENTS, process.cuts)
        branches = _measured(lhe, process)
        with uproot.recreate(file) as output:
            output.mktree("Events", branches)
    ratios = [f"LHEReweightingWeight[{2 * process.couplings.index(coupling) + n}]" for n in (0, 1)]
    eft = {"ratios": ["1", *ratios], "points": [{}, {coupling: 1}, {coupling: -1}], "parity": {coupling: "odd"}}
    return {
        "luminosity": 138,
        "samples": {
            label: {
                "files": str(file),
                "weight": "genWeight",
                "cross_section": 1,
                "sum_of_weights": "events",
                "eft": eft,
            }
        },
        "objects": {kind: COLLECTIONS[kind] for kind in process.inputs},
        "selection": {kind: f"count({kind}) == {count}" for kind, count in process.inputs.items() if kind != "met"},
        "observables": {"cp_net": {"learn": coupling, "inputs": process.inputs}},
    }


def _measured(lhe: Path, process: Process) -> dict[str, Any]:
    events, rng = pylhe.to_awkward(pylhe.LHEFile.fromfile(lhe).events), np.random.default_rng(1)
    final = events.particles[events.particles.status == 1]
    momenta, ids = _decayed(final.vector, final.id, process.higgs, rng)

    def noise() -> Any:
        return ak.unflatten(rng.normal(size=ak.count(ids)), ak.num(ids))

    lepton, jet = (abs(ids) == 11) | (abs(ids) == 13), (abs(ids) <= BOTTOM) | (ids == 21)
    pt = momenta.pt * (1 + noise() * ak.where(jet, np.sqrt(0.05**2 + 0.8**2 / momenta.pt), 0.02))
    eta, phi = (angle + noise() * ak.where(jet, 0.02, 0.001) for angle in (momenta.eta, momenta.phi))
    columns = {
        "pt": pt,
        "eta": eta,
        "phi": np.arctan2(np.sin(phi), np.cos(phi)),
        "mass": jet * pt * abs(0.1 + 0.03 * noise()),
    }
    kept = {
        "Lepton": (lepton & (pt > process.cuts["ptl"]) & (abs(eta) < 2.5), {"charge": -np.sign(ids), "pdgId": ids}),
        "Photon": ((ids == PHOTON) & (pt > 20) & (abs(eta) < 2.5), {}),
        "Jet": (
            jet & (pt > 20) & (abs(eta) < 4.7),
            {"btag": 1 * (noise() > ak.where(abs(ids) == BOTTOM, -0.52, 2.33))},
        ),
    }
    found, seen = {}, sum(where for where, _ in kept.values()) * pt
    for name, (where, extras) in kept.items():
        objects = ak.zip(columns | extras)[where]
        found[name] = objects[ak.argsort(-objects.pt)]
    x, y = (rng.normal(0, 10, len(events)) - ak.sum(seen * part(phi), axis=1) for part in (np.cos, np.sin))
    weights = np.stack([events.weights[key] for key in events.weights.fields], axis=1)
    return found | {
        "MET_pt": np.hypot(x, y),
        "MET_phi": np.arctan2(y, x),
        "event": np.arange(len(events)),
        "genWeight": events.eventinfo.weight,
        "LHEReweightingWeight": ak.from_regular(weights / events.eventinfo.weight[:, None]),
    }


def _decayed(momenta: Any, ids: Any, daughter: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """With each Higgs boson replaced by two massless particles."""
    bosons = momenta[ids == HIGGS]
    x, y, z = (ak.unflatten(each, ak.num(bosons)) for each in rng.normal(size=(3, ak.sum(ids == HIGGS))))
    ray = vector.zip({"px": x, "py": y, "pz": z, "E": np.sqrt(x * x + y * y + z * z)})
    first = ray.scale(bosons.mass / 2 / ray.E).boost_p4(bosons)
    parts = [
        vector.zip({"px": p.px, "py": p.py, "pz": p.pz, "E": p.E})
        for p in (momenta[ids != HIGGS], first, bosons - first)
    ]
    return ak.concatenate(parts, axis=1), ak.concatenate(
        [ids[ids != HIGGS], *[0 * ids[ids == HIGGS] + daughter] * 2], axis=1
    )
