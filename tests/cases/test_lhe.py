"""Les Houches files as generators write them: cross sections, weights, invisible particles and reweighting points."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from hepuq.core import InputError
from hepuq.events._formats import lhe as _lhe
from hepuq.events._formats.cross_section import WeightSums, common_cross_section, file_cross_section
from hepuq.events._formats.files import open_events
from hepuq.events._formats.lhe_header import Header
from hepuq.events._formats.source import Share

AVERAGE, SUM = "average = event_norm ! or sum", " sum\t= event_norm"


def event(weight=5.0, particles=((11, 30), (-11, -30)), attributes="", after=""):
    """Particles are given by their PDG number and px."""
    lines = "".join(f"{pdg} 1 0 0 0 0 {px} 0 7 {np.hypot(px, 7)} 0 0 9\n" for pdg, px in particles)
    return f"<event{attributes}>\n{len(particles)} 1 {weight} 91 0.0078 0.118\n{lines}{after}</event>\n"


def init(stated="5 0.1", strategy=-4, beams="2212 2212 6500 6500"):
    return f"<init>\n{beams} 0 0 0 0 {strategy} 1\n{stated} 1 1\n</init>\n"


def lhe(events, header="", name="in.lhe", **more):
    start = f'<LesHouchesEvents version="3.0">\n<header>\n{header}\n</header>\n{init(**more)}'
    Path(name).write_text(f"{start}{events}</LesHouchesEvents>\n")


@pytest.fixture
def normalised(cutflow):
    """With a luminosity of 1/pb, the yield is the cross section."""
    return lambda **more: cutflow(
        {"luminosity": 0.001, "samples": {"s": {"files": "*.lhe", "cross_section": "file", **more}}}
    )


def total(outcome, row=0):
    assert outcome.status == 0, outcome.error
    return pytest.approx(outcome.results["samples"]["s"][row]["weight"])


def trials(weight, *counts):
    return "".join(event(weight, attributes=f" trials='{count}' muf2='8100'") for count in counts)


@pytest.mark.parametrize(
    ("events", "more", "expected"),
    [
        (trials(600, 1, 5), {"stated": "1 1", "strategy": 3}, 200),
        (trials(600, 1, 5), {"stated": "0 0", "strategy": 1}, 200),
        (event(0.05) * 1000, {"stated": "50 0.1", "header": AVERAGE}, 50),
        (event(50) * 100, {"stated": "50 0.1", "header": SUM}, 50),
        (event(0.5) * 100, {"stated": "50.2 0.1", "header": SUM}, 50),
        (event(1) * 100, {"stated": "50 0.1"}, 50),
        (event(7) * 10, {"stated": "-1 -1"}, 7),
        (event(1) * 10, {"stated": "0.5D+01 0.1D0", "strategy": 3}, 5),
        (event(8) * 4, {"header": AVERAGE}, 8),
        (event(), {"header": "0 = ickkw\n# 1 = ickkw\n-1.0 = ktdurham\n20 = xqcut\n"}, 5),
    ],
    ids=lambda value: "" if isinstance(value, str) else str(value),
)
def test_cross_sections(normalised, events, more, expected):
    lhe(events, **more)
    assert total(normalised()) == expected


@pytest.mark.parametrize(
    ("events", "more", "words"),
    [
        (event(1), {"stated": "0 0", "strategy": 3}, "states no cross section"),
        (event(1), {"stated": "1 1", "strategy": 3}, "states no cross section"),
        (event(0), {"stated": "0 0"}, "0 pb"),
        (event(2.5) * 100, {"header": AVERAGE}, "2.5 pb, but <init> has 5 pb"),
        (event(0.1) * 100, {"header": SUM}, "10 pb, but <init> has 5 pb"),
        (event(), {"header": " 1 = ickkw\n 20 = xqcut"}, "1 = ickkw"),
        (event(), {"header": " 3\t= ickkw ! FxFx"}, "3 = ickkw"),
        (event(), {"header": "0 = ickkw\n 30.0 = ktdurham"}, "ktdurham"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_cross_sections_that_cannot_be_trusted(normalised, events, more, words):
    lhe(events, **more)
    assert normalised().refused(words, "sum_of_weights: events")


def test_a_stated_cross_section_takes_the_place_of_the_files(normalised):
    lhe(event() * 3, " 1 = ickkw")
    assert total(normalised(cross_section=2, sum_of_weights="events")) == 2


def test_trials_are_summed_over_jobs(normalised):
    lhe(trials(600, 1, 5, 2), name="a.lhe", stated="1 1", strategy=3)
    lhe(trials(600, 4, 6), name="b.lhe", stated="1 1", strategy=3)
    assert total(normalised()) == 5 * 600 / 18


@pytest.mark.parametrize("fraction", [1, 0.25])
def test_a_group_is_one_trial(normalised, monkeypatch, fraction):
    monkeypatch.setattr(_lhe, "CHUNK", 3)
    pairs = ((event(105, [(11, 30 + i)]), event(-100, [(11, 30.5 + i)])) for i in range(10))
    lhe("".join(f'<eventgroup nreal="1" ncounter="1">\n{real}{counter}</eventgroup>\n' for real, counter in pairs))
    assert total(normalised(fraction=fraction)) == 5


def test_a_group_has_one_id():
    lhe(f"<eventgroup>{event() * 2}</eventgroup>{event()}<eventgroup>\n{event() * 3}</eventgroup>\n{event() * 2}")
    with open_events("in.lhe") as file:
        source = file.source(None)
        assert source.read("event", next(source.ranges(Share()))).tolist() == [0, 0, 2, 3, 3, 3, 6, 7]


@pytest.mark.parametrize(
    ("events", "more", "words"),
    [
        (event(50) * 4, {"stated": "50 0.1"}, "5 pb and"),
        (event(6) * 4, {"stated": "6 0.02"}, "5 pb and"),
        (event(50) * 4, {"stated": "-1 -1"}, "5 pb and"),
        (event() * 4, {"beams": "2212 2212 6800 6800"}, "different beams"),
        (event(5, [(13, 30), (-13, -30)]) * 30, {}, "final particles"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_files_of_different_processes(normalised, events, more, words):
    lhe(event() * 30, name="a.lhe")
    lhe(events, name="b.lhe", **more)
    assert normalised().refused("not one process", words, "a.lhe", "b.lhe")


def test_jobs_of_one_process(normalised):
    lhe(event(5.0) * 30, name="a.lhe")
    lhe(event(5.3, [(11, 40), (-11, -40)]) * 9 + event(5.3, [(13, 9), (21, -9)]), name="b.lhe", stated="5.3 0.1")
    lhe("", name="empty.lhe", stated="0 0")
    assert total(normalised()) == 5.075


@pytest.mark.parametrize("stated", ["5 0.02", "-1 -1"])
@pytest.mark.parametrize("kind", ["signs", "long tail"])
def test_honest_weights_are_not_refused(rng, stated, kind):
    header, refused = Header(init(stated)), 0
    for _ in range(300):
        files = []
        for job in range(rng.integers(1, 6)):
            n = int(10 ** rng.uniform(1.5, 3.5))
            signs = np.where(rng.random(n) < 0.2, -5 / 0.6, 5 / 0.6)
            sums = WeightSums(entries=n)
            sums.add(signs if kind == "signs" else 5 * rng.lognormal(-(1.5**2) / 2, 1.5, n))
            files.append((str(job), header, sums, n))
        try:
            common_cross_section([file_cross_section(*file) for file in files])
        except InputError:
            refused += 1
    assert refused == 0


DECLARED = '<initrwgt>\n<weight id=\'nominal\'>default</weight>\n<weight MUR="2" id="up"/>\n</initrwgt>'
NAMED = "<rwgt><wgt id='up'> 7.0 </wgt>\n<wgt id=\"nominal\">5</wgt></rwgt>\n"


@pytest.mark.parametrize(
    ("header", "weights"),
    [
        (DECLARED, "<weights>\n5.0\n0.7D+01\n</weights>\n"),
        ("<weightinfo name='nominal'/><weightinfo name=\"up\" mur='2'/>", "<weights>5 7</weights>\n"),
        (DECLARED, NAMED),
        ("", NAMED),
    ],
)
def test_weights_by_name(cutflow, header, weights):
    lhe(event(after=weights) * 2, header)
    assert total(cutflow({"samples": {"s": {"files": "in.lhe", "weight": "up"}}})) == 14


def test_a_list_of_weights_must_match_the_header(cutflow):
    lhe(event(after="<weights>5 6 7</weights>"), DECLARED)
    assert cutflow({"samples": {"s": {"files": "in.lhe", "weight": "up"}}}).refused("lists 3 weights", "names 2")


def test_the_files_cross_section_is_not_that_of_another_weight(normalised):
    lhe(event(after=NAMED), DECLARED)
    assert normalised(weight="up").refused("add up to 5", "add up to 7")
    assert total(normalised(weight="nominal")) == 5


NEW = "BLOCK QNUMBERS 9000006 # chi\n  1 {charge} # 3 times the charge\n  2 2\n  3 1\n  4 0\nDECAY 9000006 {width}\n"
MET = {"samples": {"s": {"files": "in.lhe", "weight": "met.pt"}}, "objects": {"met": "MET"}}


@pytest.mark.parametrize(
    ("pdg", "header", "expected"),
    [
        *((pdg, "", 200) for pdg in (1000022, -52, 5000521, 1000039, 16)),
        (9000006, NEW.format(charge=0, width="0.000e+00"), 200),
        *((pdg, "", 50) for pdg in (6, 25, 15, 211)),
    ],
)
def test_missing_momentum(cutflow, pdg, header, expected):
    lhe(event(particles=[(21, 200), (pdg, -150), (12, -50)]), header)
    assert total(cutflow(MET)) == expected


@pytest.mark.parametrize("header", ["", NEW.format(charge=3, width=0), NEW.format(charge=0, width=1.5)])
def test_a_particle_that_may_be_seen(cutflow, header):
    lhe(event(particles=[(21, 200), (9000006, -150), (12, -50)]), header)
    outcome = cutflow(MET)
    assert outcome.refused("final particle 9000006")
    define, met = outcome.error.split("`")[3::2]
    assert total(cutflow(f"samples: {{s: {{files: in.lhe, weight: met.pt}}}}\n{define}\nobjects: {{{met}}}")) == 200


@pytest.mark.parametrize(("beams", "expected"), [("11 -11 125 125", 14), ("2212 2212 6500 6500", 0)])
def test_missing_momentum_along_lepton_beams(cutflow, beams, expected):
    lhe(event(particles=[(22, 200), (12, -150), (-12, -50)]), beams=beams)
    assert total(cutflow(MET | {"samples": {"s": {"files": "in.lhe", "weight": "met.pz"}}})) == expected


def test_jets_show_no_charge(cutflow):
    lhe(event(particles=[(2, 50), (-5, -30), (11, -20)]))
    config = {"objects": {"jet": "Jet", "lep": "Lepton"}}
    for weight, expected in {"sum(abs(jet.charge))": 0, "sum(lep.charge)": -1, "count(abs(jet.pdgId) == 5)": 1}.items():
        assert total(cutflow(config | {"samples": {"s": {"files": "in.lhe", "weight": weight}}})) == expected


@pytest.fixture
def reweighted(samples, cutflow):
    """The file has ctGIm at 0, 1, -1, 0, 0, 1, -2, and ctGRe at 0, 0, 0, 1, -1, 1, 0.5."""

    def read(points, **form):
        eft = {**form, "points": points, "parity": {name: "even" for point in points for name in point}}
        return cutflow({"samples": {"s": {"files": str(samples / "ttbar_dilepton_300.lhe.gz"), "eft": eft}}})

    return read


EVEN = {"weights": ["rw0000", "rw0003", "rw0004"]}


@pytest.mark.parametrize(
    ("name", "up", "down", "form"),
    [
        ("ctGRe", -1, 1, EVEN),
        ("ctgre", 2, -2, EVEN),
        ("ctGIm", 1, -1, EVEN),
        ("c", -1, 1, EVEN),
        ("c", 1, 2, EVEN),
        ("ctGRe", 1, -1, {"weights": ["rw0000", "rw0005", "rw0004"]}),
        ("ctGRe", -1, 1, {"ratios": [f"{name} / genWeight" for name in EVEN["weights"]]}),
        ("ctGIm", -1, 1, {"ratios": [f"LHEReweightingWeight[{index}]" for index in range(3)]}),
        ("ctGIm", -1, 1, {"ratios": "LHEReweightingWeight[:3]"}),
    ],
)
def test_points_that_contradict_the_header(reweighted, name, up, down, form):
    assert reweighted([{}, {name: up}, {name: down}], **form).refused("contradict the header", "rw0000 at {}")


@pytest.mark.parametrize(("name", "size"), [("ctGRe", 1), ("c", 1), ("ctG_over_gs", 0.82)])
def test_points_that_agree_with_the_header(reweighted, name, size):
    assert total(reweighted([{}, {name: size}, {name: -size}], **EVEN)) == 300 * 23.5143


def test_a_starter_takes_the_generated_point_from_the_card(command, cutflow):
    card = "<slha>\nBLOCK DIM6\n  1 2.000000e+00 # cW\nBLOCK MASS\n  6 173 # mt\nDECAY 6 1.5\n</slha>"
    sets = {"sm": "set param_card dim6 1 0.0 # orig: 2.0", "own": "", "low": "set cw -1\nset param_card decay 6 1.4"}
    listed = "".join(f"<weight id='{name}'>{text}</weight>" for name, text in sets.items())
    weights = "".join(f"<wgt id='{name}'>{w}</wgt>" for name, w in {"sm": 0.2, "own": 5, "low": 0.2}.items())
    lhe(event(after=weights), f"{card}<weightgroup name='mg_reweighting'>{listed}</weightgroup>")
    text = command("inspect", "in.lhe", "--config")[1]
    assert "generated_at: {cW: 2.0}" in text
    outcome = cutflow(
        text.replace("# luminosity: 138", "luminosity: 0.001").replace("# cross_section", "cross_section")
    )
    assert outcome.results["details"]["sample"]["regions"]["signal"]["weight"] == pytest.approx(0.2)


def test_a_coefficient_reversed_at_every_point(reweighted):
    values = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-2, 0.5)]
    for sign, status in ((1, 0), (-1, 2)):
        points = [{"odd": sign * odd, "even": even} for odd, even in values]
        assert reweighted(points, ratios="LHEReweightingWeight").status == status


@pytest.mark.parametrize(
    ("start", "words"),
    [("<header>", "no event in its first 64 MB"), (f"{init()}<event>\n", "entry 0 is over 16 MB long")],
)
def test_oversize_text_is_refused_unread(cutflow, start, words):
    # Reading to the end would meet the broken last member.
    members = [gzip.compress(f"<LesHouchesEvents>\n{start}".encode()), gzip.compress(b"0" * 10**6) * 80, b"broken"]
    Path("in.lhe.gz").write_bytes(b"".join(members))
    assert cutflow({"samples": {"s": {"files": "in.lhe.gz"}}}).refused(words)
