import numpy as np
import pytest
import torch
from scipy import stats
from scvi.distributions import NegativeBinomialMixture
from torch.distributions import Normal

from scvi_perturb.multicpa._components import Adversary, DoseResponse, ProteinDecoder, product_of_experts
from scvi_perturb.multicpa._regression import ProfileRegression, additive_map


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_product_of_experts_against_multiplied_densities():
    experts = [Normal(torch.tensor([loc]), torch.tensor([std])) for loc, std in [(1.0, 0.5), (-2.0, 1.5)]]
    grid = np.linspace(-8, 8, 20_001)
    for present in (1.0, 0.0):
        density = (
            stats.norm.pdf(grid) * stats.norm.pdf(grid, 1, 0.5) * stats.norm.pdf(grid, -2, 1.5) ** present
        )
        mean = np.average(grid, weights=density)
        joint = product_of_experts(experts, [1.0, present])
        assert joint.loc.item() == pytest.approx(mean, abs=1e-5)
        assert joint.variance.item() == pytest.approx(
            np.average((grid - mean) ** 2, weights=density), abs=1e-5
        )


def test_protein_likelihood_is_scvi_tools_mixture_of_a_background_and_a_higher_foreground():
    decoder, counts = ProteinDecoder(6, 16, 3, 1, 0).eval(), torch.randint(0, 200, (20, 3)).float()
    decoder.initialise(counts)
    with torch.no_grad():
        py = decoder(
            torch.randn(20, 6), {"categories": torch.zeros(20, 0), "continuous": torch.zeros(20, 0)}
        )["py"]
        background, foreground = (
            stats.nbinom.pmf(counts, py.theta1, py.theta1 / (py.theta1 + mu)) for mu in (py.mu1, py.mu2)
        )
        expected = np.log(py.mixture_probs.numpy() * background + (1 - py.mixture_probs.numpy()) * foreground)
        np.testing.assert_allclose(py.log_prob(counts), expected, rtol=1e-3)
    assert isinstance(py, NegativeBinomialMixture)
    assert (py.mu2 > py.mu1).all()


def test_dose_response_is_a_hill_curve():
    curve, doses = DoseResponse(1), torch.tensor([[0.0], [0.01], [0.2], [1.0], [3.0]])
    curve.log_midpoint.data[:], curve.log_steepness.data[:] = np.log(0.2), np.log(2)
    hill = doses**2 / (doses**2 + 0.2**2)
    torch.testing.assert_close(curve(torch.zeros(5, 1, dtype=torch.long), doses), hill / hill[3])


def test_adversary_labels_ignore_padding():
    tensors = {
        "parts": torch.tensor([[0, 0], [2, 0], [0, 1]]),
        "doses": torch.tensor([[0.0, 0.0], [0.5, 0.0], [1.0, 0.1]]),
        "categories": torch.tensor([[1], [0], [1]]),
    }
    assert Adversary(4, 3, [2]).labels(tensors).tolist() == [
        [0, 0, 0, 0, 1],
        [0, 0, 1, 1, 0],
        [1, 1, 0, 0, 1],
    ]


def regress(strengths, profiles, smooth):
    places = additive_map(strengths, profiles - profiles[0], strengths.sum(1) > 1)
    data = (
        strengths,
        places,
        profiles,
        torch.full((len(profiles),), 100.0).double(),
        torch.full((50,), 0.01).double(),
    )
    additive = ProfileRegression.fit(*data)[0]
    return ProfileRegression.fit(*data, additive=additive)[0] if smooth else additive


def test_with_singles_alone_a_pair_is_their_sum():
    strengths, effects = torch.eye(7).double()[:, 1:], torch.randn(6, 50).double()
    regression = regress(strengths, 3 + strengths @ effects, smooth=False)
    profile, variance, _ = regression.predict(strengths[1] + strengths[2])
    torch.testing.assert_close(profile, 3 + effects[0] + effects[1], atol=0.02, rtol=0)
    assert variance > 100 * regression.predict(strengths[1])[1]


def test_the_smooth_kernel_learns_saturation():
    singles = torch.eye(13).double()[:, 1:]
    pairs = singles[1:][torch.combinations(torch.arange(12))].sum(1)[torch.randperm(66)]
    effects = torch.rand(12, 2).double() @ torch.randn(2, 50).double()
    seen = torch.cat([singles, pairs[:45]])
    errors = [
        sum((fit.predict(pair)[0] - (pair @ effects).tanh()).square().sum() for pair in pairs[45:])
        for fit in (regress(seen, (seen @ effects).tanh(), smooth) for smooth in (False, True))
    ]
    assert errors[1] < 0.5 * errors[0]
