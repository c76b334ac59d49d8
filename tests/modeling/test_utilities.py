import pytest
import torch

from search_transformer.search.halting import reaches_threshold
from search_transformer.search.latent.targets import attention_targets, sufficiency_targets, utility_loss

ALL = torch.ones(1, 5, dtype=torch.bool)


def test_the_papers_worked_example():
    targets, kept = attention_targets(torch.tensor([[0.4, 0.05, 0.3, 0.15, 0.1]]), ALL, cutoff=0.5)

    assert kept.tolist() == [[True, True, True, False, False]]
    torch.testing.assert_close(targets, torch.tensor([[8 / 15, 1 / 15, 6 / 15, 0, 0]]))
    assert not reaches_threshold(targets[:, :2], threshold=1, epsilon=1e-6)
    assert reaches_threshold(targets[:, :3], threshold=1, epsilon=1e-6)


def test_a_node_that_only_meets_tau_does_not_end_the_cut():
    _, kept = attention_targets(torch.tensor([[0.25, 0.25, 0.25, 0.125, 0.125]]), ALL, cutoff=0.5)

    assert kept.tolist() == [[True, True, True, False, False]]


def test_attention_on_masked_nodes_does_not_count():
    mask = torch.tensor([[False, True, True, True, False]])

    targets, _ = attention_targets(torch.tensor([[0.9, 0.01, 0.03, 0.01, 0.05]]), mask, cutoff=0.5)

    torch.testing.assert_close(targets, torch.tensor([[0, 0.25, 0.75, 0, 0]]))


@pytest.mark.parametrize("cutoff", [0.01, 0.4, 0.99])
def test_targets_always_sum_to_one_over_a_prefix(cutoff):
    attention = torch.rand(200, 7) ** 6
    attention[0] = 0
    mask = torch.arange(7) < torch.randint(1, 8, (200, 1))

    targets, kept = attention_targets(attention, mask, cutoff)

    torch.testing.assert_close(targets.sum(dim=1), torch.ones(200))
    assert torch.equal(kept, torch.arange(7) < kept.sum(dim=1, keepdim=True))
    assert not (kept & ~mask).any()


def test_a_node_suffices_once_the_answer_is_right_and_stays_right():
    correct = torch.tensor([[1, 0, 1, 1, 0], [1, 1, 1, 1, 0]]).bool()
    mask = torch.tensor([[1, 1, 1, 1, 0], [1, 1, 1, 1, 1]]).bool()

    assert sufficiency_targets(correct, mask).tolist() == [[0, 0, 1, 1, 0], [0, 0, 0, 0, 0]]


def test_the_utility_loss_is_the_mean_squared_error_of_the_masked_nodes():
    loss = utility_loss(
        torch.tensor([[0.5, 0.0, 0.9]]), torch.tensor([[1.0, 1.0, 0.0]]), torch.tensor([[1, 1, 0]]).bool()
    )

    assert loss.tolist() == [(0.25 + 1) / 2]
