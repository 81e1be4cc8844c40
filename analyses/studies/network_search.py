"""What makes a network more sensitive? Run `python -m analyses.studies.network_search [CONFIG ...] [--only VARIANT]`.

Each variant starts from `learn` and `inputs` of a shipped config's `cp_net`. It is trained on the first 70% of the
signal's events and measured on the rest. hepuq's defaults were chosen within those 70%, which `--choose` does too.
Networks of another kind first get the search of `hepuq compare`. The variant `lgatr` needs the package of that name,
and a C++ compiler.

`others` in place of the configs takes processes for which no sample is shipped. MadGraph's `mg5_aMC` must be on the
PATH to generate them, which takes about 40 minutes the first time.
"""

import argparse
import importlib.util
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor, nn

from analyses.studies import _transformer
from analyses.studies._processes import NAMES, process_config
from analyses.studies._study import BLUE, ORANGE, save, shipped_config
from hepuq import HepuqWarning, InputError
from hepuq.config import load_config
from hepuq.events import select
from hepuq.models import Architecture, Examples, Network, Setting, Training, Tuning, fit, one_charge_prevails
from hepuq.plots import style
from hepuq.reconstruction import Reconstruction, choose_reconstruction
from hepuq.symmetry import Layout, information

Array = NDArray[np.float64]

CONFIGS = ("ttbar", "wz", "ttgamma", "ttbar_showered", "wz_showered")
TRUTH = {"ttbar": ("Gen_mtt", "Gen_top_pt"), "ttgamma": ("Gen_mtt",), "wz": ("Gen_mWZ",)}
TRAINED, CHOSEN_ON = 0.7, 0.2
MEMBERS, AUXILIARY_WEIGHT = 3, 0.1
PUBLISHED = Architecture("cp", "cartesian", hidden=(80, 80, 40, 20))


@dataclass(frozen=True)
class Task:
    """One coefficient of one sample, with the events that are trained on and those that are measured."""

    name: str
    layout: Layout
    examples: Examples
    train: NDArray[np.int64]
    test: NDArray[np.int64]
    auxiliary: dict[str, Array]
    """The other terms of the `weights`, and `truth` quantities, as (quantities, events)."""
    device: str

    @cached_property
    def design(self) -> Architecture:
        x, _, weight = self.examples.arrays(self.train)
        return Architecture("mirror" if one_charge_prevails(self.layout, x, weight) else "full")

    @cached_property
    def reconstruction(self) -> Reconstruction:
        return choose_reconstruction(self.layout, self.examples.x[self.train])

    @cached_property
    def size(self) -> Array:
        """What `tame_tails` expects of each event's target, in units that give their ratio a variance of 1."""
        network, (x, target, _) = Network(self.layout, self.design), self.examples.arrays()
        brief = Training(epochs=1, batch_size=4096, tame_tails=True, device="cpu")
        fit(network, replace(self.examples, rows=self.train), training=brief)
        size = np.concatenate([network.body.size(network.prepare(part))[:, 0] for part in np.array_split(x, 50)])
        return size * np.std((target / size)[self.train])

    def choosing(self) -> "Task":
        """Within the training events."""
        test, train = np.split(self.train, [int(CHOSEN_ON * len(self.train))])
        return replace(self, train=train, test=test)

    def network(self, seed: int, *, without: str | None = None, **design: Any) -> Network:
        """`without` the features of the reconstruction that have this in their names."""
        kept = Reconstruction() if without == "" else self.reconstruction
        if without:
            kept = replace(kept, features=tuple(each for each in kept.features if without not in each.name))
        return Network(self.layout, replace(self.design, **design), seed=seed, reconstruction=kept)

    def scores(self, network: Network, seed: int, penalty: Any = None, **settings: Any) -> Array:
        """Of the test events, after a training as in a run."""
        x = network.extended(self.examples.x)
        training = replace(Training.for_scores(len(self.train)), device=self.device, **settings)
        fit(network, replace(self.examples, x=x, rows=self.train), training=training, seed=seed, penalty=penalty)
        return network.score(x[self.test])[:, 0]


def varied(task: Task, seed: int, *, settings: dict[str, float] | None = None, **design: Any) -> Array:
    return task.scores(task.network(seed, **design), seed, **settings or {})


def ensemble(task: Task, seed: int, **design: Any) -> Array:
    return np.mean([varied(task, MEMBERS * seed + member, **design) for member in range(MEMBERS)], axis=0)


def with_auxiliary_targets(task: Task, seed: int, *, kind: str) -> Array:
    """The last hidden layer also has to give the other terms of the weight, or truth-level quantities."""
    ranks = np.argsort(np.argsort(task.auxiliary[kind][:, task.train]))
    targets = torch.tensor((ranks.T / len(task.train) - 0.5) * np.sqrt(12), dtype=torch.float32)
    network = task.network(seed)
    torch.manual_seed(seed)
    network.auxiliary = head = nn.Linear(network.architecture.hidden[-1], targets.shape[1])
    backbone: Any = network.body.backbone

    def penalty(_: Network, batch: Any) -> Tensor:
        units = backbone.trunk(batch.prepared[..., : backbone.seen]).mean(1)
        unit = (batch.target / batch.size[:, 0]).square().mean()
        return AUXILIARY_WEIGHT * unit * (head(units) - targets[batch.rows.cpu()].to(units)).square().mean()

    return task.scores(network, seed, penalty)


def published(task: Task, seed: int, setting: Setting) -> Array:
    """With what helps ours: scaled inputs, the schedule, weight decay and tamed tails."""
    return task.scores(Network(task.layout, PUBLISHED, seed=seed), seed, relevance=0, **vars(setting))


def pairwise(task: Task, seed: int, setting: Setting, *, backbone: str) -> Array:
    network = task.network(seed, without="", backbone=backbone, hidden=(32, 32))
    return task.scores(network, seed, faint_decay=0, prolong=1, batch_size=512, **vars(setting))


def lgatr(task: Task, seed: int, setting: Setting) -> Array:
    torch.manual_seed(seed)
    model, examples = _transformer.Model(task.layout, charges=task.design.symmetry != "full"), task.examples
    tamed = replace(examples, target=examples.target / task.size, rows=task.train)
    model.body.net.compile(dynamic=False)  # the batches have two sizes, and take 40% less time
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of the package's cached constants
        fit(model, tamed, training=Training(batch_size=128, device=task.device, **vars(setting)), seed=seed)
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        chunks = model.to(task.device).prepare(torch.tensor(examples.x[task.test])).split(1024)
        return torch.cat([model.body(chunk)[:, 0] for chunk in chunks]).cpu().numpy() * task.size[task.test]


def true_ratio(task: Task, _: int) -> Array:
    """It knows the neutrinos and the incoming partons, so no observable reaches it."""
    return task.examples.arrays(task.test)[1]


def best_feature(task: Task, seed: int) -> Array:
    """The one triple product, azimuth or reconstructed quantity that does best on the training events."""
    network, (x, target, weight) = task.network(seed, symmetry="mirror"), task.examples.arrays()
    odd = [column.odd for column in network.features.columns]
    parts = map(torch.from_numpy, np.array_split(network.extended(x), 50))
    values = np.concatenate([network.features(part).mean(1)[:, odd] for part in parts]).T
    rows = task.train
    return max(values, key=lambda each: information(each[rows], weight[rows], (weight * target)[rows]).value)[task.test]


VARIANTS: dict[str, Callable[..., Array]] = {
    "default": varied,
    "true ratio": true_ratio,
    "best feature": best_feature,
    "no relevance": partial(varied, settings={"relevance": 0, "weight_decay": 0.1}),
    "never prolonged": partial(varied, settings={"prolong": 1}),
    "no matrix element": partial(varied, without="interference"),
    "no reconstruction": partial(varied, without=""),
    "geometric": partial(varied, without="", features="geometric"),
    "full": partial(varied, symmetry="full"),
    "mirror": partial(varied, symmetry="mirror"),
    "ensemble": ensemble,
    "ensemble, no reconstruction": partial(ensemble, without=""),
    "auxiliary weights": partial(with_auxiliary_targets, kind="weights"),
    "auxiliary truth": partial(with_auxiliary_targets, kind="truth"),
    "set": partial(pairwise, backbone="set"),
    "attention": partial(pairwise, backbone="attention"),
    "lgatr": lgatr,
    "published": published,
}
SEARCHES = {
    "set": Tuning(Setting(1e-2, 0.1, 20), 160),
    "attention": Tuning(Setting(1e-2, 0.1, 20), 160),
    "lgatr": Tuning(Setting(2e-3, 0.1, 20), 80),
    "published": Tuning(Setting(1e-2, 0.1, 25), 100),
}


def task_of(name: str, device: str) -> Task:
    given, truth = (shipped_config if name in CONFIGS else process_config)(name), TRUTH.get(name, ())
    net = {key: given["observables"]["cp_net"][key] for key in ("learn", "inputs")}
    kept = {key: given[key] for key in ("luminosity", "objects", "selection")}
    signal = {label: sample for label, sample in given["samples"].items() if "eft" in sample}
    config = load_config({**kept, "samples": signal, "observables": {"net": net}})
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=HepuqWarning):
        events = select(config, folder, truth, inputs={"net": config.observables["net"].network_inputs})
        (sample,) = events.simulation
        table, weight = sample.nominal, sample.weight()
        even = (sample.parametrisation.signs > 0) & ~sample.parametrisation.nominal
        others = {"weights": table["terms"][:, even].T / weight, "truth": [table[f"value/{each}"] for each in truth]}
        examples = Examples(np.array(table["inputs/net"]), sample.slope(net["learn"]) / weight, weight)
        train, test = np.split(np.arange(len(table)), [int(TRAINED * len(table))])
        auxiliary = {kind: np.array(columns) for kind, columns in others.items()}
        return Task(name, events.layouts["net"], examples, train, test, auxiliary, device)


def gain(task: Task, variant: str, setting: Setting) -> float:
    """The share of the tamed loss that a training removes."""
    _, target, weight = task.examples.arrays(task.test)
    tamed, start = weight / task.size[task.test] ** 2, time.perf_counter()
    try:
        found = float(1 - tamed @ (VARIANTS[variant](task, 0, setting) - target) ** 2 / (tamed @ target**2))
    except InputError:  # it diverged
        found = -1.0
    print(f"  {task.name}, {variant}: {setting} gains {found:.4f} in {time.perf_counter() - start:.0f} s", flush=True)
    return found


def searched(pool: Executor, task: Task, variant: str) -> Setting:
    within, gains = task.choosing(), dict[Setting, float]()
    tuning = replace(SEARCHES[variant], noise=25 / len(within.test))
    while untried := tuning.climb(gains)[1]:
        gains.update(zip(untried, pool.map(partial(gain, within, variant), untried), strict=True))
    return max(gains, key=gains.__getitem__)


def measured(pool: Executor, seeds: int, task: Task, variant: str, *, search: bool) -> dict[str, Any]:
    """The mean over seeds. Its `error` is that of the test events, which all variants share."""
    chosen = {}
    if variant in SEARCHES:
        chosen["setting"] = searched(pool, task, variant) if search else SEARCHES[variant].start
    _, target, weight = task.examples.arrays(task.test)
    scores = pool.map(partial(VARIANTS[variant], task, **chosen), range(seeds))
    found = [information(score, weight, weight * target) for score in scores]
    values = [each.value for each in found]
    row = {"variant": variant, "value": np.mean(values), "error": np.mean([each.error for each in found])}
    each = ", ".join(f"{value:.3e}" for value in values)
    print(f"{task.name}, {variant}: {row['value']:.3e} +- {row['error']:.1e} ({each})", *chosen.values(), flush=True)
    return row | {"seeds": values, **chosen}


def applies(task: Task, variant: str) -> bool:
    return {
        "auxiliary truth": task.name in TRUTH,
        "full": task.design.symmetry != "full",
        "mirror": task.design.symmetry != "mirror",
        "no matrix element": any("interference" in each.name for each in task.reconstruction.features),
        "no reconstruction": bool(task.reconstruction.parts),
        "lgatr": importlib.util.find_spec("lgatr") is not None,
    }.get(variant, True)


@style()
def draw(name: str, rows: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    colours = [ORANGE if row["variant"] == "default" else BLUE for row in rows]
    labels, values, errors = ([row[key] for row in rows] for key in ("variant", "value", "error"))
    axes.barh(labels, values, xerr=errors, color=colours)
    axes.tick_params(axis="y", which="both", length=0)
    axes.invert_yaxis()
    axes.set_xlabel("Information per event", loc="center")
    axes.set_title(name)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS, help=f"also {', '.join(NAMES)}, or others for all these")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--choose", action="store_true", help="leave the last 30%% of the events untouched")
    parser.add_argument("--no-search", action="store_true", help="keep the settings from which a search would start")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    given = parser.parse_args()
    tasks = [task_of(name, given.device) for name in (NAMES if given.configs == ["others"] else given.configs)]
    tasks = [task.choosing() for task in tasks] if given.choose else tasks
    workers = ProcessPoolExecutor(given.workers, get_context("spawn"), torch.set_num_threads, (1,))
    with workers as pool, ThreadPoolExecutor(len(tasks) * len(given.only)) as threads:
        measure = partial(measured, pool, given.seeds, search=not given.no_search)
        jobs = {
            task.name: [threads.submit(measure, task, each) for each in given.only if applies(task, each)]
            for task in tasks
        }
    for name, started in jobs.items():
        rows = [job.result() for job in started]
        save(f"network_search_{name}", {"device": given.device, "rows": rows}, draw(name, rows))


if __name__ == "__main__":
    main()
