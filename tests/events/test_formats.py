"""The same events in every format and convention, and files that are broken."""

import functools
import gzip
import http.server
import re
import threading
from pathlib import Path

import awkward as ak
import numpy as np
import pylhe
import pytest
import uproot

from hepuq.config import load_config
from hepuq.core import HepuqWarning, InputError
from hepuq.events import Inputs, starter_config
from hepuq.events._formats import lhe as _lhe
from hepuq.events._formats.root import _dotted
from hepuq.events._selection import parts

INPUTS = {"net": Inputs({"lep": 2, "jet": 3, "met": 1})}
LHE_IDS = [f"rw000{index}" for index in range(7)]


def nested(flat):
    kinds = {
        kind: {name.split("_")[1]: v for name, v in flat.items() if name.startswith(kind)}
        for kind in ("Lepton", "Jet", "MET")
    }
    return {name: v for name, v in flat.items() if "_" not in name} | {k: ak.zip(v) for k, v in kinds.items()}


def cartesian_mev(flat):
    columns = {name: values for name, values in flat.items() if "_" not in name}
    for kind in ("Lepton", "Jet"):
        pt, eta, phi, mass = (
            ak.values_astype(flat[f"{kind}_{f}"], float)[:, ::-1] for f in ("pt", "eta", "phi", "mass")
        )
        parts = {"Px": pt * np.cos(phi), "Py": pt * np.sin(phi), "Pz": pt * np.sinh(eta)}
        parts["E"] = np.hypot(pt * np.cosh(eta), mass)
        columns |= {f"{kind}{name}": ak.to_packed(1000 * values) for name, values in parts.items()}
    met = {"MET": 1000 * ak.values_astype(flat["MET_pt"], float), "METPhi": flat["MET_phi"]}
    return columns | met | {"LeptonQ": ak.to_packed(flat["Lepton_charge"][:, ::-1])}


@pytest.mark.parametrize(
    "form", ["rntuple", "nested rntuple", "parquet", "nested parquet", "arrays", "cartesian", "pieces"]
)
def test_every_form_gives_the_same_tables(form, dileptons, analysis, write, events, tmp_path, monkeypatch):
    def tables(**sample):
        table = (
            events({"samples": {"s": {"weight": "genWeight", **sample}}, **analysis}, inputs=INPUTS)
            .samples["s"]
            .nominal
        )
        return {name: table[name] for name in table.names}

    expected = tables(files=write("plain.root", Events=dileptons))
    monkeypatch.setattr(parts, "RUN_CHUNK", 170)
    columns = nested(dileptons) if "nested" in form else dileptons
    if "rntuple" in form:
        with uproot.recreate(tmp_path / "other.root") as file:
            file["Events"] = ak.Array(columns)[:250]
            file["Events"].extend(ak.Array(columns)[250:])
        found = tables(files=tmp_path / "other.root")
    elif "parquet" in form:
        ak.to_parquet(ak.Array(columns), tmp_path / "other", row_group_size=250)
        found = tables(files=tmp_path / "other")
    elif form == "pieces":
        monkeypatch.setattr(parts, "PART_BYTES", 15_000)
        for name, part in {"a.root": slice(450), "b.root": slice(0), "c.root": slice(450, None)}.items():
            write(name, basket=200, Events={branch: values[part] for branch, values in columns.items()})
        found = tables(files=tmp_path / "?.root")
    else:
        found = tables(arrays=columns) if form == "arrays" else tables(arrays=cartesian_mev(columns), units="MeV")
    assert len(expected["hash"]) > 200
    for name, values in expected.items():
        rounded = form == "cartesian" and name == "inputs/net"
        np.testing.assert_allclose(found[name], values, atol=1e-3) if rounded else np.testing.assert_array_equal(
            found[name], values
        )


def test_a_data_frame_with_text(rows):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"x": [1.0, 2.0, 4.0], "kind": ["a", "b", "a"]})
    assert rows({"arrays": frame, "weight": "x"}, selection={"a": "kind == 'a'"}) == [(3, 7), (2, 5)]


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("Jet/Jet.PT", "Jet.PT"),
        ("mu/fP/fP.fX", "mu.fP.fX"),
        ("mu./mu.fCoordinates.fPt", "mu.fCoordinates.fPt"),
        ("mu/fCoordinates/fCoordinates.fPt", "mu.fCoordinates.fPt"),
    ],
)
def test_split_classes_get_dotted_names(key, name):
    assert _dotted(key) == name


def test_les_houches_events_agree_with_pylhe(samples, events, monkeypatch):
    monkeypatch.setattr(_lhe, "CHUNK", 100)
    monkeypatch.setattr(_lhe, "_BLOCK", 4096)
    path = samples / "wz_3l_300.lhe.gz"
    texts = ["sum(Particle_energy)", "sum(lep.charge)", "met.px", "rw0003", "LHEReweightingWeight[6]"]
    table = (
        events({"samples": {"s": {"files": path}}, "objects": {"lep": "Lepton", "met": "MET"}}, *texts)
        .samples["s"]
        .nominal
    )
    expected = [
        [
            sum(p.e for p in event.particles),
            sum(-np.sign(p.id) for p in event.particles if abs(p.id) in (11, 13) and p.status == 1),
            sum(p.px for p in event.particles if abs(p.id) in (12, 14)),
            event.weights["rw0003"],
            event.weights["rw0006"] / event.eventinfo.weight,
        ]
        for event in pylhe.LHEFile.fromfile(path).events
    ]
    np.testing.assert_allclose(np.transpose([table[f"value/{text}"] for text in texts]), expected, rtol=1e-12)


def test_lhe_and_root_forms_give_the_same_polynomial(samples, events, points):
    eft = {"points": points, "parity": {"ctGIm": "odd", "ctGRe": "even"}}
    lhe, delphes = samples / "ttbar_dilepton_300.lhe.gz", samples / "ttbar_dilepton_delphes.root"
    given = {
        "by id": {"files": lhe, "eft": {**eft, "weights": LHE_IDS}},
        "as ratios": {"files": lhe, "eft": {**eft, "ratios": "LHEReweightingWeight"}},
        "delphes": {"files": delphes, "weight": "Event.Weight", "eft": {**eft, "weights": "WeightLHEF.Weight"}},
    }
    first, *others = (sample.nominal["terms"][:300] for sample in events({"samples": given}).samples.values())
    # The first event's weights, as they stand in the file.
    assert first[0, :2] == pytest.approx([23.5143, (27.302587 - 21.635730) / 2])
    for terms in others:
        np.testing.assert_allclose(terms, first, atol=2e-5)


@pytest.mark.parametrize("name", ["ttbar_dilepton_300.lhe.gz", "wz_3l_300.lhe.gz", "ttbar_dilepton_delphes.root"])
def test_starter_configs_find_the_reweighting(samples, tmp_path, events, name):
    (tmp_path / "starter.yaml").write_text(starter_config(samples / name))
    read = events(tmp_path / "starter.yaml")
    if "lhe" in name:
        assert sorted(read.parities.values()) == ["even", "odd"]
        assert read.summary.samples["sample"].eft_misfit < 1e-6
    else:
        assert {"electron", "muon", "jet", "met"} <= set(load_config(tmp_path / "starter.yaml").objects)


def test_starter_config_of_a_flat_ntuple_with_named_weights(write, tmp_path, events):
    columns = {f"lep{i}_{f}": np.arange(1.0, 4) * i for i in (1, 2) for f in ("pt", "eta", "phi")}
    columns |= {"weight": [2.0] * 3, "weight_sm": [2.0] * 3, "weight_cW_1p0": [6.0] * 3, "weight_cW_m1p0": [4.0] * 3}
    (tmp_path / "starter.yaml").write_text(starter_config(write("flat.root", tree=columns, other={"x": [1]})))
    table = events(tmp_path / "starter.yaml", "lep[0].pt").samples["sample"].nominal
    assert (table["value/lep[0].pt"].tolist(), table["terms"][0].tolist()) == ([2, 4, 6], [2, 1, 3])


@pytest.fixture(scope="module")
def lhe_text(samples):
    return gzip.decompress((samples / "ttbar_dilepton_300.lhe.gz").read_bytes())


@pytest.mark.parametrize(
    ("norm", "stated", "expected"), [(b"average", 23.4, 23.5143), (b"sum", 7000, 300 * 23.5143), (b"unity", 20, 20.0)]
)
def test_event_norm_decides_the_cross_section(lhe_text, tmp_path, rows, norm, stated, expected):
    text = lhe_text.replace(b"average\t= event_norm", norm + b" = event_norm & <not xml")
    (tmp_path / "events.lhe").write_bytes(text.replace(b"\n2.351430e+01 1.44", b"\n%g 1.44" % stated))
    for fraction, count in [(1, 300), (0.1, 30)]:
        sample = {"files": tmp_path / "events.lhe", "cross_section": "file", "fraction": fraction}
        assert rows(sample, luminosity=1e-3) == [(count, pytest.approx(expected))]


def test_lhe_weights_beside_a_luminosity_need_a_cross_section(samples, rows):
    with pytest.raises(InputError, match="cross_section: file"):
        rows({"files": samples / "ttbar_dilepton_300.lhe.gz"}, luminosity=138)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short after"),
        (lambda text: text[: text.rindex(b"<event>")], "cut short after 299 events"),
        (lambda text: text[:3000], "no <init> block"),
        (lambda text: gzip.compress(text, 1)[:-5000], "Cannot read"),
        (lambda text: text.replace(b"+3.5476871642e+01", b""), "Cannot read"),
        (lambda text: text.replace(b"</event>", b"", 1), "Cannot read"),
        (
            lambda text: text.replace(b"<wgt id='rw0001'> +2.7302587e+01 </wgt>", b""),
            "entry 0 lacks the weight 'rw0001'",
        ),
        (lambda text: b"", "not a ROOT, Parquet or Les Houches file"),
    ],
)
def test_damaged_les_houches_files(lhe_text, tmp_path, rows, damage, message):
    (tmp_path / "events.lhe").write_bytes(damage(lhe_text))
    with pytest.raises(InputError, match=message) as raised:
        rows({"files": tmp_path / "events.lhe", "weight": "rw0001"})
    assert "events.lhe" in str(raised.value)


@pytest.mark.parametrize("damage", ["truncated", "corrupt", "missing"])
def test_a_bad_file_is_named_or_skipped_on_request(write, rows, damage):
    def file(name, weight):
        return write(name, Events={"w": np.full(5000, weight)}, Runs={"genEventSumw": [10_000 * weight]})

    good, bad = file("good.root", 1.0), Path(file("bad.root", 7.0))
    with uproot.open(bad) as opened:
        start = int(opened["Events"]["w"].member("fBasketSeek")[0]) + 90
    content = bad.read_bytes()
    bad.write_bytes(content[:-200] if damage == "truncated" else content[:start] + bytes(40) + content[start + 40 :])
    if damage == "missing":
        bad.unlink()
    sample = {"files": [bad, good], "weight": "w", "cross_section": 1, "sum_of_weights": "runs"}
    with pytest.raises(InputError, match=r"bad\.root"):
        rows(sample, luminosity=1)
    with pytest.warns(HepuqWarning, match=r"skipped.*bad\.root"):
        assert rows({**sample, "skip_unreadable": True}, luminosity=1) == [(5000, 500)]


def test_trees_must_be_clear(write, rows):
    path = write("two.root", signal={"x": [1]}, control={"x": [1, 2]})
    with pytest.raises(InputError, match="several trees: signal, control"):
        rows({"files": path})
    with pytest.raises(InputError, match=r"no tree 'contrl'\. Did you mean 'control'"):
        rows({"files": path, "tree": "contrl"})
    assert rows({"files": path, "tree": "control"}) == [(2, 2)]


def test_a_file_counts_once(write, rows, tmp_path):
    path = write("a.root", Events={"x": [1]})
    (tmp_path / "link.root").symlink_to(path)
    for files, message in [
        ([path, path], "twice"),
        (tmp_path / "*.root", "twice .also as"),
        (tmp_path / "*.x", "No file"),
    ]:
        with pytest.raises(InputError, match=message):
            rows({"files": files})


class Ranges(http.server.SimpleHTTPRequestHandler):
    """Serves byte ranges, after failing or stalling as often as its server says."""

    def do_GET(self):
        if self.server.failures > 0:
            self.server.failures -= 1
            return self.server.release.wait(5) if self.server.stall else self.send_error(503)
        content = Path(self.translate_path(self.path)).read_bytes()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        part = content[int(wanted[1]) : int(wanted[2]) + 1] if wanted else content
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return self.wfile.write(part)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("hepuq.events._formats.files.RETRY_AFTER", (0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Ranges, directory=tmp_path)) as running:
        running.failures, running.stall, running.release = 0, False, threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.release.set()
        running.shutdown()


def test_remote_files_are_retried_and_then_named(server, write, rows, tmp_path, lhe_text):
    write("a.root", Events={"w": [1.0, 2.0]})
    ak.to_parquet(ak.Array({"w": [4.0]}), tmp_path / "b.parquet")
    (tmp_path / "c.lhe").write_bytes(lhe_text)
    server.failures = 1
    assert rows({"files": [f"{server.url}/a.root", f"{server.url}/b.parquet"], "weight": "w"}) == [(3, 7)]
    assert (rows({"files": f"{server.url}/c.lhe"})[0][0], server.failures) == (300, 0)
    server.failures = 100
    with pytest.raises(InputError, match=f"{server.url}/a.root"):
        rows({"files": f"{server.url}/a.root"})


def test_a_stalled_server_times_out(server, write, rows, monkeypatch):
    write("a.root", Events={"w": [1.0]})
    monkeypatch.setattr("hepuq.events._formats.files.TIMEOUT", 0.05)
    server.failures, server.stall = 100, True
    with pytest.raises(InputError, match=f"{server.url}/a.root.*Timeout"):
        rows({"files": f"{server.url}/a.root"})
