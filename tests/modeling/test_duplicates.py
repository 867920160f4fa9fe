import pytest
import torch

from cgsa.modeling.base import Found
from cgsa.modeling.duplicates import merge_duplicates

BOX, NEARLY, HALF, POINT = [0, 0, 0.4, 0.4], [0, 0, 0.4, 0.36], [0, 0, 0.4, 0.2], [0.5] * 4


def test_only_the_lesser_of_two_like_boxes_of_one_class_and_image_is_silenced():
    boxes = torch.tensor([[BOX, NEARLY, HALF, POINT], [NEARLY, BOX, POINT, POINT]])
    scores = torch.tensor([[9.0, 8, 7, 6], [5, 4, 3, 2]]) / 16
    classes = torch.tensor([[0, 0, 0, 1], [0, 1, 0, 0]])
    found = merge_duplicates(Found(boxes, scores, classes), 0.7, torch.tensor(0.0))
    assert (16 * found.scores).tolist() == [[9, 7, 6, 0], [5, 4, 3, 2]]
    assert found.classes.tolist() == [[0, 0, 1, 0], [0, 1, 0, 0]]
    assert torch.equal(found.boxes, torch.stack([boxes[0, [0, 2, 3, 1]], boxes[1]]))


@pytest.mark.parametrize(("share", "score"), [(1.0, 1 - 0.5 * 0.6**2), (0.5, 1 - 0.5 * 0.6)])
def test_an_object_that_queries_share_rises_above_a_lone_one(share, score):
    boxes = torch.tensor([[HALF, BOX, NEARLY, NEARLY, NEARLY]])
    scores, classes = torch.tensor([[0.6, 0.5, 0.4, 0.4, 0.3]]), torch.tensor([[0, 0, 0, 0, 1]])
    found = merge_duplicates(Found(boxes, scores, classes), 0.7, torch.tensor(share))
    assert found.scores[0].tolist() == pytest.approx([score, 0.6, 0.3, 0, 0])
    assert torch.equal(found.boxes[0, :2], boxes[0, [1, 0]])


@pytest.mark.parametrize("share", [0.0, 1.0])
def test_two_certain_boxes_stay_one_certain_box(share):
    found = Found(torch.tensor([[BOX, NEARLY]]), torch.ones(1, 2), torch.zeros(1, 2))
    assert merge_duplicates(found, 0.7, torch.tensor(share)).scores.tolist() == [[1, 0]]
