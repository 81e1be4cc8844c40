import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hepuq.models._roc import roc


def test_the_area_agrees_with_scikit_learn_and_negative_weights_cancel():
    rng = np.random.default_rng(0)
    signal, weight = rng.random(500) < 0.3, rng.exponential(size=500)
    score = rng.normal(signal).round(1)  # with ties
    assert roc(score, signal, weight).area == pytest.approx(roc_auc_score(signal, score, sample_weight=weight))
    undone = roc(np.append(score, score[:200]), np.append(signal, signal[:200]), np.append(weight, -weight[:200]))
    assert undone.area == pytest.approx(roc_auc_score(signal[200:], score[200:], sample_weight=weight[200:]))
