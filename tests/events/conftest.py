"""Reading is tested through configs, on files that the tests write."""

import awkward as ak
import numpy as np
import pytest
import uproot

from hepuq.config import load_config
from hepuq.events import cutflow, select


@pytest.fixture
def write(tmp_path):
    """Writes TTrees, in baskets of a given size, and gives the path."""

    def write_file(name, basket=None, **trees):
        with uproot.recreate(tmp_path / name) as file:
            for tree, given in trees.items():
                columns = {branch: ak.Array(values) for branch, values in given.items()}
                size = len(next(iter(columns.values())))
                stored = file.mktree(tree, {branch: values.type.content for branch, values in columns.items()})
                for start in range(0, size, basket or size or 1):
                    stored.extend({b: values[start : start + (basket or size)] for b, values in columns.items()})
        return str(tmp_path / name)

    return write_file


@pytest.fixture
def rows():
    """The cutflow of one sample as (events, weight) pairs."""

    def count(sample, **config):
        result = cutflow(load_config({"samples": {"s": sample}, **config}))
        return [(row.events, row.weight) for row in result.samples["s"].cutflow]

    return count


@pytest.fixture
def events(tmp_path):
    """The selected events, with their tables in the folder `tables`."""

    def run(config, *values, **options):
        return select(load_config(config), tmp_path / "tables", values, **options)

    return run


@pytest.fixture(scope="session")
def dileptons(samples):
    """The branches of the first 600 ttbar events."""
    with uproot.open(samples / "ttbar_dilepton.root") as file:
        stored = file["Events"].arrays(entry_stop=600)
    return {name: stored[name] for name in stored.fields if not name.startswith(("n", "Gen_", "Photon"))}


@pytest.fixture
def analysis():
    """Objects and cuts for `dileptons`."""
    return {
        "objects": {"lep": {"from": "Lepton"}, "jet": {"from": "Jet", "where": "pt > 40"}, "met": {"from": "MET"}},
        "selection": {"opposite sign": "sum(lep.charge) == 0", "two jets": "count(jet) >= 2"},
    }


@pytest.fixture
def points():
    pairs = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-2, 0.5)]
    return [{"ctGIm": odd, "ctGRe": even} for odd, even in pairs]


@pytest.fixture
def two_jets(dileptons):
    """Which of `dileptons` have two jets above 40 GeV, after scaling their pT."""
    return lambda scale=1.0: np.asarray(ak.sum(ak.values_astype(dileptons["Jet_pt"], float) * scale > 40, axis=1) >= 2)
