import json

import numpy as np
import pytest
from torch import nn

from hepuq.core._errors import InputError
from hepuq.models import Architecture, Examples, Network, Training, fit, load, save


@pytest.mark.parametrize("backbone", ["mlp", "attention", nn.Linear])
def test_a_loaded_network_scores_the_same(layout, draw, tmp_path, backbone):
    x, network = draw(layout, 200), Network(layout, Architecture(backbone=backbone, hidden=(8, 4)), outputs=2)
    fit(network, Examples(x, x[:, 1:3]), training=Training(epochs=1, tame_tails=True))
    save(network, tmp_path)
    np.testing.assert_array_equal(load(tmp_path, nn.Linear).score(x), network.score(x))
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "version 99"),
        ({"features": ["pt"]}, "other features"),
        ({"outputs": 3}, "Cannot load"),
        ({"architecture": {"backbone": None}}, "backbone of your own"),
    ],
)
def test_a_network_that_cannot_be_rebuilt_is_refused(layout, tmp_path, change, message):
    save(Network(layout), tmp_path)
    description = tmp_path / "network.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load(tmp_path)
