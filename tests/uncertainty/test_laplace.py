"""The Laplace approximations against Hessians from automatic differentiation."""

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from torch import nn
from torch.func import functional_call

from hepuq import HepuqWarning, InputError
from hepuq.uncertainty import Dataset, kronecker_laplace, last_layer_laplace, linearised_laplace
from hepuq.uncertainty._model.laplace import head_gaussian
from hepuq.uncertainty._model.staged import Frozen
from hepuq.uncertainty._model.subspace import Axes

MIRROR = torch.tensor([-1.0, 1.0, 1.0], dtype=torch.float64)
RNG = np.random.default_rng(1)
X, WEIGHTS = RNG.normal(size=(120, 3)), np.where(RNG.random(120) < 0.1, -0.5, RNG.uniform(0.5, 2, 120))
COUNTS = torch.tensor(WEIGHTS * WEIGHTS.sum() / (WEIGHTS**2).sum())


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(3, 4), nn.Linear(4, 1, bias=False)

    def forward(self, x):
        return self.head(self.hidden(x).tanh() - self.hidden(x * MIRROR).tanh())


class HeadOnEachImage(Odd):
    def forward(self, x):
        return self.head(self.hidden(x).tanh()) - self.head(self.hidden(x * MIRROR).tanh())


def seeded(build):
    torch.manual_seed(1)
    return build().double()


def perceptron(outputs):
    return seeded(lambda: nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, outputs)))


def exact_hessian(module, layer, event_loss, counts=COUNTS):
    """In the layer's weights, flattened with each row's bias last."""
    linear = module.get_submodule(layer)
    biased = linear.bias is not None
    matrix = torch.column_stack([linear.weight, linear.bias]) if biased else linear.weight

    def loss(flat):
        rows = flat.reshape(matrix.shape)
        weights = {f"{layer}.weight": rows[:, : linear.in_features]} | (
            {f"{layer}.bias": rows[:, -1]} if biased else {}
        )
        return counts @ event_loss(functional_call(module, weights, (torch.tensor(X),)))

    return torch.autograd.functional.hessian(loss, matrix.detach().flatten()).numpy()


def regression(module):
    """Data, and -log likelihood at the noise that the module leaves."""
    residuals = np.random.default_rng(2).normal(size=len(X))
    y = module(torch.tensor(X)).detach()[:, 0] + torch.tensor(residuals)
    variance = np.average(residuals**2, weights=WEIGHTS)
    return Dataset(X, y, WEIGHTS), lambda f: (f[:, 0] - y) ** 2 / 2 / variance


def classification(module):
    logits = module(torch.tensor(X)).shape[1]
    y = torch.arange(len(X)) % max(logits, 2)

    def event_loss(f):
        return nn.functional.cross_entropy(f if logits > 1 else nn.functional.pad(f, (1, 0)), y, reduction="none")

    return Dataset(X, y, WEIGHTS, task="classification"), event_loss


@pytest.mark.parametrize(
    ("module", "layer", "problem"),
    [
        (seeded(Odd), "head", regression),
        (perceptron(1), "2", regression),
        (perceptron(1), "2", classification),
        (perceptron(3), "2", classification),
    ],
)
def test_last_layer_covariance_is_the_inverse_of_the_exact_hessian(module, layer, problem):
    data, event_loss = problem(module)
    hessian = exact_hessian(module, layer, event_loss)
    root = head_gaussian(Frozen(module), data, None, prior_precision=0.7).root
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(hessian + 0.7 * np.eye(len(hessian))), atol=1e-10)
    unsigned = exact_hessian(module, layer, event_loss, COUNTS.abs())
    assert not np.allclose(root @ root.T, np.linalg.inv(unsigned + 0.7 * np.eye(len(hessian))), atol=1e-4)


def test_last_layer_draws_have_the_exact_mean_and_spread():
    module = seeded(Odd)
    data, event_loss = regression(module)
    covariance = np.linalg.inv(exact_hessian(module, "head", event_loss) + 2 * np.eye(4))
    with torch.no_grad():
        x = torch.tensor(X)
        phi, f = (module.hidden(x).tanh() - module.hidden(x * MIRROR).tanh()).numpy(), module(x)[:, 0].numpy()
    predictive = last_layer_laplace(module, data, prior_precision=2, seed=1).predict(X)
    np.testing.assert_allclose(predictive.mean, f, atol=1e-12)
    np.testing.assert_allclose(predictive.epistemic**2, ((phi @ covariance) * phi).sum(axis=1), rtol=1e-9)


def test_the_default_prior_maximises_the_evidence_of_a_linear_model():
    y = X @ [0.3, -0.1, 0.2] + np.random.default_rng(3).normal(size=len(X))
    holdout = Dataset(np.zeros((2, 3)), [-1.0, 1.0])

    def minus_log_evidence(precision):
        return -stats.multivariate_normal(cov=X @ X.T / precision + np.eye(len(X))).logpdf(y)

    best = optimize.minimize_scalar(minus_log_evidence, bounds=(1, 1000), method="bounded").x
    line = nn.Linear(3, 1, bias=False).double()
    line.weight.data[0] = torch.tensor(np.linalg.solve(X.T @ X + best * np.eye(3), X.T @ y))
    found = last_layer_laplace(line, Dataset(X, y), holdout=holdout, scaled=False, seed=1).diagnostics[
        "prior_precisions"
    ]
    assert found[0] == pytest.approx(best, rel=1e-4)


def test_a_head_that_is_applied_to_each_image_is_refused():
    with pytest.raises(InputError, match="called once"):
        last_layer_laplace(seeded(HeadOnEachImage), Dataset(X, X[:, 0]), seed=1)


def test_curvature_that_negative_weights_overturn_is_flagged():
    x = np.array([[1.0, 0.0]] * 10 + [[0.0, 2.0]])
    with pytest.warns(HepuqWarning, match="curvature negative"):
        posterior = last_layer_laplace(
            seeded(lambda: nn.Linear(2, 1)), Dataset(x, [9] * 10 + [0], [1] * 10 + [-1]), seed=1
        )
    assert not posterior.predict(x).valid
    assert np.isnan(posterior.predict(x).epistemic).all()


def curvatures(module, x, counts, layer):
    """A layer's axes, and the curvature along each."""
    axes = Axes(Frozen(module), torch.tensor(x), np.ones((len(x), 1, 1)), counts, relative=False)
    found = dict(zip(axes.blocks, np.split(axes.curvatures, np.cumsum(axes.sizes)), strict=False))
    return axes.blocks[f"model.body.0.{layer}"], found[f"model.body.0.{layer}"]


@pytest.mark.parametrize("build", [Odd, HeadOnEachImage])
@pytest.mark.parametrize("layer", ["hidden", "head"])
def test_kronecker_eigenvalues_are_the_exact_curvatures_of_an_odd_network(build, layer):
    module = seeded(build)
    fitted = module(torch.tensor(X)).detach()
    # Without residuals the Hessian is the Gauss-Newton matrix.
    hessian = exact_hessian(module, layer, lambda f: (f - fitted)[:, 0] ** 2 / 2)
    block, found = curvatures(module, X, COUNTS.numpy(), layer)
    basis = np.kron(block.left, block.right)
    np.testing.assert_allclose(found, np.diag(basis.T @ hessian @ basis), atol=1e-10)


def test_counting_images_as_events_gets_the_curvature_wrong():
    module = seeded(Odd)
    one_image = nn.Sequential(module.hidden, nn.Tanh(), module.head)
    images = np.concatenate([X, X * MIRROR.numpy()])
    naive = curvatures(one_image, images, np.ones(len(images)), "0")[1]
    exact = curvatures(module, X, np.ones(len(X)), "hidden")[1]
    assert naive.sum() > 1.5 * exact.sum()


def test_kronecker_laplace_is_exact_for_a_linear_model():
    line = seeded(lambda: nn.Linear(3, 1))
    data = Dataset(X, X[:, 0] ** 2)
    full, factored = (
        method(line, data, scaled=False, seed=1).predict(X) for method in (last_layer_laplace, kronecker_laplace)
    )
    np.testing.assert_allclose(factored.epistemic, full.epistemic, rtol=1e-6)
    np.testing.assert_allclose(factored.mean, full.mean, atol=1e-7)
    fewer = kronecker_laplace(line, data, curvature_events=60, scaled=False, seed=1).predict(X)
    assert np.mean(fewer.epistemic / full.epistemic) == pytest.approx(1, abs=3 / np.sqrt(2 * 60))


@pytest.mark.parametrize("method", [kronecker_laplace, linearised_laplace])
def test_laplace_does_not_depend_on_the_units_of_the_target(method):
    spreads = []
    for unit in (1, 1024):
        module = seeded(Odd)
        module.head.weight.data *= unit
        spreads.append(method(module, Dataset(X, unit * X[:, 0]), seed=1).predict(X).epistemic / unit)
    np.testing.assert_allclose(*spreads, rtol=1e-4)
