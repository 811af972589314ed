import numpy as np
import pytest
import torch
from scipy import stats
from scvi.distributions import NegativeBinomial

from scvi_perturb._core._distributions import GeneNegativeBinomial, GenePoisson, HurdleNormal
from scvi_perturb._core._sampling import draw


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("depth", [3.0, 300.0, 1e5])
def test_fast_negative_binomial_equals_its_parent_in_value_and_gradient(depth):
    logits = (2 * torch.randn(40, 30, dtype=torch.float64)).requires_grad_()
    theta = (1.5 * torch.randn(30, dtype=torch.float64)).exp().requires_grad_()
    library = torch.full((40, 1), depth, dtype=torch.float64)
    parent = NegativeBinomial(mu=logits.softmax(1) * library, theta=theta)
    fast = GeneNegativeBinomial(logits.log_softmax(1), library.log(), theta)
    x, weights = parent.sample().clone(), torch.randn(40, 30, dtype=torch.float64)
    x[0, :3] = torch.tensor([15.0, 16.0, 17.0])  # where the table ends
    assert isinstance(fast, NegativeBinomial)
    exact = stats.nbinom.logpmf(x, theta.detach(), (theta / (theta + parent.mu)).detach())
    np.testing.assert_allclose(fast.log_prob(x).detach(), exact, rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(fast.log_prob(x), parent.log_prob(x), rtol=1e-4, atol=1e-4)
    ours, theirs = (
        torch.autograd.grad((d.log_prob(x) * weights).sum(), [logits, theta], retain_graph=True)
        for d in (fast, parent)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


def test_hurdle_normal_against_scipy_and_its_own_samples():
    logits, loc, std = torch.tensor([[-1.0, 1.0]]), torch.tensor([[1.5, 2.0]]), torch.tensor([0.3, 0.4])
    hurdle = HurdleNormal(logits, loc, std)
    p = torch.sigmoid(logits)[0].numpy()
    expected = [np.log(1 - p[0]), np.log(p[1]) + stats.norm.logpdf(1.7, 2.0, 0.4)]
    np.testing.assert_allclose(hurdle.log_prob(torch.tensor([[0, 1.7]]))[0], expected, rtol=1e-5)
    cells = hurdle.sample((200_000,))
    for ours, drawn in [
        (hurdle.mean, cells.mean(0)),
        (hurdle.variance, cells.var(0)),
        (hurdle.mu, cells.expm1().mean(0)),
        (hurdle.mu_variance, cells.expm1().var(0)),
    ]:
        torch.testing.assert_close(ours, drawn, rtol=0.02, atol=0)


def test_rescaling_multiplies_each_share():
    scale, factors = torch.randn(5, 4).softmax(1), torch.tensor([0.1, 1.0, 2.0, 5.0])
    for px in (
        GeneNegativeBinomial(scale.log(), torch.full((5, 1), 4.0), torch.ones(4)),
        GenePoisson(scale * 50, scale=scale),
        HurdleNormal(torch.randn(5, 4), 1 + torch.rand(5, 4), torch.full((4,), 0.3)),
    ):
        expected = px.scale * factors
        torch.testing.assert_close(px.rescaled(factors).scale, expected / expected.sum(1, keepdim=True))


@pytest.mark.parametrize(("mu", "theta"), [(0.05, 0.2), (2.0, 1.0), (9.0, 0.5), (30.0, 200.0), (500.0, 3.0)])
@pytest.mark.parametrize("n_cells", [1, 50])
def test_each_sampled_count_is_negative_binomial(mu, theta, n_cells):
    shape = n_cells, 20_000 // n_cells
    counts = draw(NegativeBinomial(mu=torch.full(shape, mu), theta=torch.full(shape, theta))).numpy().ravel()
    values = np.unique(counts)
    empirical = np.searchsorted(np.sort(counts), values, side="right") / len(counts)
    assert np.abs(empirical - stats.nbinom.cdf(values, theta, theta / (theta + mu))).max() < 0.015


def test_sampling_leaves_genes_independent_and_means_steady():
    px = NegativeBinomial(mu=torch.full((100, 300), 3.0), theta=torch.full((100, 300), 2.0))
    counts = draw(px).numpy()
    assert counts.mean(0).var() < 0.1 * px.sample().numpy().mean(0).var()
    assert np.corrcoef(counts.T)[np.triu_indices(300, 1)].std() == pytest.approx(0.1, rel=0.05)
