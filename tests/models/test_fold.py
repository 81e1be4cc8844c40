import pickle

import numpy as np
import pytest

from hepuq.events import Splits
from hepuq.models import Architecture, CrossEntropy, Fold, Performance, Target, Trained, Training, TrainingSet
from hepuq.symmetry import Feature, Layout

EVENTS = 3000


@pytest.fixture(scope="module")
def folds():
    """Two unit Gaussians, 2 apart, of which one has nine tenths of the events."""
    rng = np.random.default_rng(0)
    label = (rng.random((EVENTS, 1)) < 0.1).astype(float)
    table = {"x": rng.normal(2 * label), "target": label, "weight": np.ones(EVENTS)}
    table["hash"] = rng.integers(2**64, size=EVENTS, dtype=np.uint64)
    shared = {
        "data": TrainingSet(table, Target("classifier", "even", ("common", "rare"), {}), "two Gaussians"),
        "layout": Layout((), (Feature("x"),)),
        "architecture": Architecture("none", hidden=(8,)),
        "splits": Splits(folds=3, stop=0.1),
        "training": Training(epochs=3, learning_rate=0.02),
    }
    return [Fold(name="tagger", index=n, seed=n, loss=CrossEntropy(), balance=True, **shared) for n in range(3)]


@pytest.fixture(scope="module")
def parts(folds, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("fold") for _ in folds]
    for fold, folder in zip(folds, folders, strict=True):
        fold.train(folder)
    return folders


def test_an_event_is_scored_by_the_one_network_that_never_saw_it(folds, parts, tmp_path):
    Trained.save(tmp_path, folds[0], parts)
    trained, table = Trained.load(tmp_path), folds[0].data.table
    score = trained.score(table["x"], table["hash"])
    for fold, network in zip(folds, trained.networks, strict=True):
        own = np.flatnonzero(fold.splits.fold(table["hash"]) == fold.index)
        np.testing.assert_array_equal(score[own], fold.loss.predict(network.score(table["x"][own])))
        seen = [fold.examples(role).rows for role in ("train", "stop")]
        assert sorted(np.concatenate([own, *seen])) == list(range(EVENTS))
    assert len(pickle.dumps(trained)) < 2000


def test_classes_are_balanced_on_the_training_events(folds):
    _, labels, weight = folds[0].examples("train").arrays()
    assert weight[labels[:, 0] == 0].sum() == pytest.approx(weight[labels[:, 0] == 1].sum())


def test_the_area_under_the_roc_curve_is_that_of_the_gaussians(folds, parts):
    found = Performance.of(folds[0].data.target, folds[0].data.table, parts)
    assert found.roc["rare"].area == pytest.approx(0.921, abs=3 * 0.009)  # Phi(sqrt 2)
    assert sum(fold.events["test"] for fold in found.folds) == EVENTS
