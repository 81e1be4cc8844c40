import numpy as np
import pytest
import torch

from hepuq.symmetry import Feature, Layout, Slots

ODD = {"cp": -1, "mirror": -1}

LAYOUTS = {
    "by pT": Layout(
        (
            Slots("lep", 2, charged=True),
            Slots("jet", 3, extras=(Feature("btag"),)),
            Slots("met", 1, transverse=True),
        ),
        (Feature("triple", **ODD), Feature("mass")),
    ),
    "by charge": Layout(
        (
            Slots("plus", 1, charged=True, partner="minus"),
            Slots("minus", 1, charged=True, partner="plus"),
            Slots("jet", 2, extras=(Feature("jet_charge", cp=-1),)),
        ),
        (Feature("rapidity", cp=-1, beam_exchange=-1), Feature("twist", mirror=-1, beam_exchange=-1)),
    ),
}


@pytest.fixture(autouse=True, scope="package")
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(params=LAYOUTS, scope="session")
def layout(request):
    return LAYOUTS[request.param]


@pytest.fixture(scope="session")
def draw():
    """Random events, in which every object after the first of its kind may be absent."""

    def events(layout, count, seed=0):
        rng, objects = np.random.default_rng(seed), {}
        for slots in layout.objects:
            shape = count, slots.count
            fields = {field.name: rng.normal(0, 40 if field.name[0] == "p" else 1, shape) for field in slots.fields}
            fields["present"] = np.arange(slots.count) < rng.integers(1, slots.count + 2, (count, 1))
            fields["charge"] = rng.choice([-1, 1], shape) * slots.charged
            fields["pz"] *= not slots.transverse
            objects[slots.name] = fields
        return layout.pack(objects, {feature.name: rng.normal(size=count) for feature in layout.features})

    return events
