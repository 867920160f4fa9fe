import torch

from cgsa.modeling.base import Found
from cgsa.modeling.duplicates import silence_duplicates

BOX, NEARLY, HALF, POINT = [0, 0, 0.4, 0.4], [0, 0, 0.4, 0.36], [0, 0, 0.4, 0.2], [0.5] * 4


def test_only_the_lesser_of_two_like_boxes_of_one_class_and_image_is_silenced():
    boxes = torch.tensor([[BOX, NEARLY, HALF, POINT], [NEARLY, BOX, POINT, POINT]])
    scores = torch.tensor([[9.0, 8, 7, 6], [5, 4, 3, 2]])
    classes = torch.tensor([[0, 0, 0, 1], [0, 1, 0, 0]])
    found = silence_duplicates(Found(boxes, scores, classes), 0.7)
    assert found.scores.tolist() == [[9, 7, 6, 0], [5, 4, 3, 2]]
    assert found.classes.tolist() == [[0, 0, 1, 0], [0, 1, 0, 0]]
    assert torch.equal(found.boxes, torch.stack([boxes[0, [0, 2, 3, 1]], boxes[1]]))
