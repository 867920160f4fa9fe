import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import nn

import cgsa
from cgsa.committee.opinion import Opinion, merge
from cgsa.committee.polling import committee, look, poll
from cgsa.data.images import find_images
from cgsa.errors import UserError
from tests.data.trees import write

BOX, ELSEWHERE = [10, 10, 30, 30], [60, 10, 80, 30]


def opinion(*rows):
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Opinion(table[:, :4], table[:, 4:])


def test_merging_averages_over_opinions_and_counts_duplicates_once():
    first = opinion([*BOX, 0.8, 0], [*BOX, 0.7, 0], [*BOX, 0, 0.4], [*ELSEWHERE, 0, 0.6])
    boxes, probabilities = merge([first, opinion([*BOX, 0.4, 0]), opinion()])
    np.testing.assert_allclose(boxes, [BOX, ELSEWHERE], rtol=1e-6)
    np.testing.assert_allclose(probabilities, [[0.4, 0.4 / 3], [0, 0.2]], rtol=1e-6)


def test_a_merged_box_leans_to_the_surer_one():
    (box,), _ = merge([opinion([*BOX, 0.8, 0]), opinion([15, 10, 35, 30, 0.4, 0])])
    np.testing.assert_allclose(box, [11, 10, 31, 30], rtol=1e-6)


def test_nothing_and_boxes_without_area_merge():
    assert merge([opinion(), opinion()]).probabilities.shape == (0, 2)
    point = [5, 5, 5, 5]
    boxes, _ = merge([opinion([*BOX, 0.9, 0], [*point, 0.5, 0])])
    np.testing.assert_allclose(boxes, [BOX, point])


class FindsTheBrightPatch(nn.Module):
    class_names = ("car", "person")

    def __init__(self, score):
        super().__init__()
        self.score, self.seen = score, []

    def forward(self, batch, scale):
        return [{"instances": self.find(entry["image"], scale)} for entry in batch]

    def find(self, image, scale):
        corners = image[0].nonzero().flip(1).float()
        box = torch.cat([corners.amin(0), corners.amax(0) + 1])
        self.seen.append((scale, box.tolist()))
        return Instances(
            image.shape[1:],
            pred_boxes=Boxes(box[None]),
            scores=torch.tensor([self.score]),
            pred_classes=torch.tensor([1]),
        )


@pytest.fixture
def patch(tmp_path):
    image = Image.new("RGB", (100, 50))
    image.paste("white", BOX)
    image.save(tmp_path / "patch.png")
    return str(tmp_path / "patch.png")


def test_mirrored_views_come_back_to_the_image_and_broken_files_are_left_out(patch, tmp_path):
    model, broken = FindsTheBrightPatch(0.8), str(write(tmp_path / "broken.png", b"no"))
    opinions = poll(committee([model], [1.0, 1.5]), [broken, patch])
    assert model.seen == [(1.0, [70, 10, 90, 30]), (1.5, BOX)]
    assert list(opinions) == [1]
    np.testing.assert_allclose(opinions[1].boxes, [BOX])
    with pytest.raises(UserError, match=r"cannot read .*broken\.png"):
        poll(committee([model], [1.0]), [broken])


def test_a_blind_member_does_not_make_the_labels_timid(patch):
    members = committee([FindsTheBrightPatch(0.0), FindsTheBrightPatch(0.9)], [1.0, 1.25])
    np.testing.assert_allclose(poll(members, [patch])[0].probabilities, [[0, 0.9]], rtol=1e-6)


def test_members_see_the_duplicates_that_a_model_silences(source, scenes):
    model, files = cgsa.load(source).model, find_images(scenes.fog_images)[:1]
    plain = look(model, files)[0]
    model.duplicate_iou = 0.01
    np.testing.assert_array_equal(look(model, files)[0].boxes, plain.boxes)
    assert len(plain.boxes) > 1 and model.duplicate_iou == 0.01
