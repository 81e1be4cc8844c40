"""Leading-order events with weights for CP-odd couplings, from MadGraph5_aMC@NLO 3.5 (arXiv:1405.0301).

Its Standard Model gets one more vertex for each operator. The couplings have the size of a dimension-6 coefficient of
1 / TeV^2, but follow no basis's convention.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

COUPLINGS = ("triple", "moment", "higgs", "dipole", "yukawa")
"""The dual of three W fields; the electric dipole moment of the W; H V V-dual; the imaginary part of the top's weak
dipole; and the top's pseudoscalar Yukawa coupling."""

FLAGS = {"FFLAGS": "-w -fPIC -std=legacy"}
"""Without the last, recent versions of gfortran refuse its formats."""

_SIGMA = "(P(-1,3)*Gamma(-1,2,-3)*Gamma(3,-3,-2) - P(-1,3)*Gamma(3,2,-3)*Gamma(-1,-3,-2))"
_TRIPLE = (
    "Epsilon(3,-1,-2,1)*P(-1,2)*P(-2,1)*P(2,3) - Epsilon(3,2,-2,1)*P(-2,1)*P(-1,2)*P(-1,3)"
    " + Epsilon(-1,2,-2,1)*P(-1,3)*P(-2,1)*P(3,2)"
)
_MOMENT, _DUAL = "Epsilon(1,2,3,-1)*P(-1,3)", "Epsilon(1,2,-1,-2)*P(-1,1)*P(-2,2)"
_W = "W__minus__ W__plus__"
VERTICES = [
    (f"{_W} a", _TRIPLE, "6e-6j*sw*triple"),
    (f"{_W} Z", _TRIPLE, "6e-6j*cw*triple"),
    (f"{_W} a", _MOMENT, "1e-6j*ee*vev**2*cw/sw*moment"),
    (f"{_W} Z", _MOMENT, "-1e-6j*ee*vev**2*moment"),
    (f"{_W} H", _DUAL, "4e-6j*vev*higgs"),
    ("Z Z H", _DUAL, "4e-6j*vev*cw**2*higgs"),
    ("b__tilde__ t W__minus__", f"{_SIGMA}*ProjM(-2,1)", "-1e-6*vev*dipole"),
    ("t__tilde__ b W__plus__", f"{_SIGMA}*ProjP(-2,1)", "1e-6*vev*dipole"),
    ("t__tilde__ t H", "ProjM(2,1) - ProjP(2,1)", "1e-6*vev**2/cmath.sqrt(2)*yukawa"),
]
"""The particles, the Lorentz structure and the coupling, as a UFO model writes them (arXiv:1108.2040)."""


def generate(folder: Path, process: str, couplings: Sequence[str], events: int, cuts: Mapping[str, float]) -> Path:
    """An LHE file of Standard Model events, with helicity-summed weights for each of the couplings at +1 and -1."""
    found = folder / "process/Events/run_01/unweighted_events.lhe.gz"
    if (folder / "done").exists():
        return found
    if (program := shutil.which("mg5_aMC")) is None:
        raise SystemExit("This study needs MadGraph's mg5_aMC on the PATH.")
    shutil.rmtree(folder, ignore_errors=True)
    _model(Path(program).resolve().parents[1] / "models/sm", folder / "model")
    points = [f"launch\nset cpv {COUPLINGS.index(name) + 1} {value}\n" for name in couplings for value in (1, -1)]
    (folder / "reweight_card.dat").write_text("".join(["change helicity False\n", *points]))
    settings = {"nevents": events, "iseed": 1, "use_syst": False, "cut_decays": True, **cuts}
    script = [
        *("set auto_update 0", "set run_mode 0", "set nb_core 1", "import model ./model"),
        *("define q = g u c d s b u~ c~ d~ s~ b~", "define w = w+ w-", "define l = l+ l-", "define v = vl vl~"),
        *("define top = t t~", "define bottom = b b~"),
        *(f"generate {process}", "output process -nojpeg", "launch", "reweight=ON", "done", "./reweight_card.dat"),
        *(f"set cpv {n + 1} 0" for n in range(len(COUPLINGS))),
        *(f"set run_card {key} {value}" for key, value in settings.items()),
    ]
    (folder / "script").write_text("\n".join([*script, "done\n"]))
    with (folder / "log").open("w") as log:
        subprocess.run(
            [program, "script"],
            cwd=folder,
            env=os.environ | FLAGS,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            check=True,
        )
    if not found.exists():
        raise SystemExit(f"MadGraph made no events. See {folder / 'log'}.")
    (folder / "done").touch()
    return found


def _model(standard: Path, folder: Path) -> None:
    shutil.copytree(standard, folder, ignore=shutil.ignore_patterns("*.pkl", "__pycache__", "restrict_[a-ce-z]*"))

    def add(file: str, text: str) -> None:
        with (folder / file).open("a") as stream:
            stream.write(f"\n{text}\n")

    add("coupling_orders.py", "NP = CouplingOrder('NP', 99, 1)")
    add("restrict_default.dat", "Block CPV")
    for n, name in enumerate(COUPLINGS, start=1):
        add("parameters.py", f"{name} = Parameter('{name}', 'external', 'real', 0.{n}, '{name}', 'CPV', [{n}])")
        add("restrict_default.dat", f"    {n} 0.{n}")  # MadGraph would drop a coupling of 0
    for n, (names, structure, coupling) in enumerate(VERTICES):
        particles, fermions = ", ".join(f"P.{name}" for name in names.split()), "tilde" in names
        spins = [1 if name == "H" else 2 if name[0] in "bt" else 3 for name in names.split()]
        label, colour = "".join(" SFV"[spin] for spin in spins) + f"{100 + n}", "Identity(1,2)" if fermions else "1"
        add("lorentz.py", f"{label} = Lorentz('{label}', {spins}, '{structure}')")
        add("couplings.py", f"NP_{n} = Coupling('NP_{n}', '{coupling}', {{'NP': 1, 'QED': 1}})")
        add("vertices.py", f"Vertex('NP_{n}', [{particles}], ['{colour}'], [L.{label}], {{(0, 0): C.NP_{n}}})")
