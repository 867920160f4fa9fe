import pytest
import torch
import torch.nn.functional as F

from cgsa.geometry import overlap_and_error
from cgsa.modeling.refiner import STRIDE, BoxRefiner, refinement_loss

WIDTH, HEIGHT = 160, 96


def scenes(count):
    """Maps that mark the cells of one object each, its box, and four guesses at it."""
    sides = 0.25 + 0.15 * torch.rand(count, 1, 2)
    truth = torch.cat([0.35 + 0.3 * torch.rand(count, 1, 2), sides], -1)
    x, y = (torch.arange(0, side, STRIDE) / side for side in (WIDTH, HEIGHT))
    cx, cy, w, h = truth[..., None].unbind(2)
    inside = ((x - cx).abs() < w / 2) & ((y[:, None] - cy).abs() < h / 2)
    features = F.one_hot(inside.long(), 3).permute(0, 3, 1, 2).float()
    guesses = truth + 0.12 * torch.randn(count, 4, 4) * sides.repeat(1, 1, 2)
    return features, torch.tensor([[WIDTH, HEIGHT]] * count), truth, guesses


@pytest.fixture
def trained():
    refiner = BoxRefiner(3)
    optimizer = torch.optim.Adam(refiner.parameters(), 1e-3)
    for _ in range(150):
        features, sizes, truth, guesses = scenes(8)
        sure = torch.ones(8, 4)
        refinement_loss(refiner(features, sizes), guesses, sure, truth, sure[:, :1]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return refiner


def test_it_learns_to_move_boxes_onto_objects_that_it_has_not_seen(trained):
    features, sizes, truth, guesses = scenes(50)
    refined = trained(features, sizes)(guesses)
    before, after = (overlap_and_error(boxes, truth)[0].mean() for boxes in (guesses, refined))
    assert after > before + 0.1


def test_padding_does_not_move_a_box(trained):
    features, sizes, truth, _ = scenes(2)
    small = truth * torch.tensor([1, 1, 0.5, 0.5])  # so that it looks only within the image
    padded = trained(F.pad(features, [0, 7, 0, 5]), sizes)(small)
    torch.testing.assert_close(padded, trained(features, sizes)(small))
    assert not torch.allclose(padded, small)


def test_a_large_box_moves_no_further_than_one_of_the_largest_unit():
    refiner = BoxRefiner(3)
    torch.nn.init.ones_(refiner.head[-1].bias)
    boxes = torch.tensor([[[500.0, 500, side, side] for side in (24, 48, 600)]])
    refine = refiner(torch.zeros(1, 3, 125, 125), torch.tensor([[1000, 1000]]))
    moves = 1000 * refine(boxes / 1000) - boxes
    assert moves[0, :, 0].tolist() == pytest.approx([4.8, 9.6, 9.6], abs=0.01)
    assert moves[0, 2, 2] < moves[0, 1, 2]


@pytest.mark.parametrize("labels", [torch.zeros(0, 4), torch.tensor([[0.02, 0.02, 0.02, 0.02]])])
def test_boxes_that_are_on_no_label_teach_nothing(labels):
    refiner, (features, sizes, _, guesses) = BoxRefiner(3), scenes(1)
    refine, sure = refiner(features, sizes), torch.ones(1, 4)
    refinement_loss(refine, guesses, sure, [labels], [torch.ones(len(labels))]).backward()
    assert not any(parameter.grad.any() for parameter in refiner.parameters())
