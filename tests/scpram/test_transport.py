import numpy as np
import ot
import pandas as pd
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from scvi_perturb.scpram._attention import attention_weights, most_similar, weighted_sum
from scvi_perturb.scpram._contexts import MOST_PAIRS, context_labels, find_contexts, thin
from scvi_perturb.scpram._transport import control_masses, transport_plan


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_exact_plan_is_the_optimal_assignment():
    source, target = torch.randn(60, 5), torch.randn(60, 5) + 3
    best = linear_sum_assignment(ot.dist(source.numpy(), target.numpy()))[1]
    np.testing.assert_array_equal(transport_plan(source, target, torch.ones(60), "exact").argmax(1), best)


def test_sinkhorn_approaches_pots_exact_plan():
    source, target, mass = torch.randn(80, 4), torch.randn(50, 4) + 2, torch.rand(80) + 0.5
    cost = ot.dist(source.double().numpy(), target.double().numpy())
    exact = ot.emd((mass.double() / mass.double().sum()).numpy(), ot.unif(50), cost)
    plan = transport_plan(source, target, mass, reg=0.01).numpy()
    assert (plan * cost).sum() == pytest.approx((exact * cost).sum(), rel=0.005)
    assert (exact[np.arange(80), plan.argmax(1)] > 0).mean() > 0.9


@pytest.mark.parametrize(("scale", "reg"), [(1e4, 0.05), (1e-4, 0.05), (1.0, 2e-4)])
def test_a_plan_that_would_underflow_still_meets_its_marginals(scale, reg):
    source, target = scale * torch.randn(70, 8), scale * (torch.randn(90, 8) + 50)
    source[0] += 30 * scale
    plan = transport_plan(source, target, torch.ones(70), reg=reg)
    np.testing.assert_allclose(plan.sum(1), 1 / 70, rtol=0.05)
    np.testing.assert_allclose(plan.sum(0), 1 / 90, rtol=0.05)


def test_a_plan_that_cannot_converge_is_refused():
    with pytest.raises(ValueError, match="converged"):
        transport_plan(torch.randn(70, 8), torch.randn(90, 8), torch.ones(70), reg=1e-12)


def test_masses_follow_the_perturbed_cells_proportions():
    centres = 8 * torch.eye(3, 6)

    def cells(sizes):
        return centres.repeat_interleave(torch.tensor(sizes), 0) + torch.randn(sum(sizes), 6)

    masses = control_masses(cells([200, 200, 200]), cells([450, 150, 0]) + 1).view(3, 200)
    assert masses[2].sum() == 0
    assert masses[0].sum() / masses.sum() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("shift", [0.0, 1.0])
def test_reversed_proportions_are_not_taken_for_the_shift(shift):
    """The difference of the means leads from the commonest controls to the commonest perturbed cells."""
    centres = 8 * torch.eye(2, 6)
    controls = centres.repeat_interleave(torch.tensor([900, 100]), 0) + torch.randn(1000, 6)
    perturbed = centres.repeat_interleave(torch.tensor([100, 900]), 0) + torch.randn(1000, 6) + shift
    masses = control_masses(controls, perturbed)
    assert masses[900:].sum() / masses.sum() > 0.85


@pytest.mark.parametrize("n_keys", [1, 7, 500])
def test_attention_against_a_plain_loop(n_keys):
    queries, keys, values = torch.randn(9, 5), torch.randn(40, 5), torch.randn(40, 3)
    similarities, positions = most_similar(queries, keys, 40)
    result = weighted_sum(attention_weights(similarities, n_keys), positions, values)
    for query, row in zip(queries.numpy(), result, strict=True):
        cosines = np.array(
            [query @ key / np.linalg.norm(query) / np.linalg.norm(key) for key in keys.numpy()]
        )
        top = np.argsort(-cosines)[:n_keys]
        weights = np.exp(cosines[top]) / np.exp(cosines[top]).sum()
        np.testing.assert_allclose(row, weights @ values.numpy()[top], atol=1e-5)


def contexts_of(sizes):
    """`sizes` maps (type, donor) to its numbers of control and perturbed cells."""
    rows = [(*key, side) for key, counts in sizes.items() for side, n in enumerate(counts) for _ in range(n)]
    obs = pd.DataFrame(rows, columns=["type", "donor", "side"])
    sides = (np.flatnonzero(obs["side"] == side) for side in (0, 1))
    return obs, find_contexts(context_labels(obs, ("type", "donor")), *sides)


def test_small_contexts_are_pooled_and_unmatched_ones_left_out():
    sizes = {("T", 1): (30, 30), ("T", 2): (6, 6), ("T", 3): (7, 7), ("T", 4): (40, 0), ("B", 1): (50, 0)}
    obs, contexts = contexts_of(sizes)
    assert [sorted(set(obs["donor"][c.controls])) for c in contexts] == [[1], [2, 3]]
    assert all(set(obs["type"][c.controls]) == {"T"} for c in contexts)


def test_unpaired_donors_are_paired_within_the_cell_type():
    obs, contexts = contexts_of({("T", 1): (30, 0), ("T", 2): (0, 30), ("B", 1): (20, 0), ("B", 2): (0, 20)})
    assert [set(obs["type"][np.r_[c.controls, c.perturbed]]) for c in contexts] == [{"B"}, {"T"}]


def test_the_cap_on_pairs_spares_rare_contexts():
    contexts = thin(
        contexts_of({("T", 1): (30_000, 30_000), ("B", 1): (90, 90)})[1], np.random.default_rng(0)
    )
    assert len(contexts[0].controls) == 90
    assert 0.9 * MOST_PAIRS < sum(len(c.controls) for c in contexts) <= MOST_PAIRS
