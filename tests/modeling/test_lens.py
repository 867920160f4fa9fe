import copy

import pytest
import torch

from cgsa.geometry import cxcywh_to_xyxy
from cgsa.modeling.detector import DetectorOutput, Predictions
from cgsa.modeling.lens import BANDS, Lens

BOX = torch.tensor([0.3, 0.55, 0.2, 0.3])


def bent():
    """Enlarges the left half and the lower half."""
    lens, zoom = Lens(), torch.tensor([[1.5, 0.5], [1.0, 1.1]])
    lens.focus(zoom.repeat_interleave(BANDS // 2, 0))
    return lens


def painted(box, height=320, width=640):
    x1, y1, x2, y2 = (cxcywh_to_xyxy(box) * torch.tensor([width, height] * 2)).round().int()
    image = torch.zeros(3, height, width)
    image[:, y1:y2, x1:x2] = 1
    return image


def outline(image):
    y, x = (image[0] > 0.5).nonzero().T
    corners = torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1])
    return corners / torch.tensor([image.shape[2], image.shape[1]] * 2)


def test_a_flat_lens_changes_nothing():
    image = torch.rand(3, 45, 70)
    assert torch.equal(Lens()(image), image)
    assert torch.equal(Lens().to_canvas(BOX), BOX)


def test_an_object_grows_by_the_zoom_of_its_bands_and_its_box_follows():
    lens = bent()
    canvas = lens(painted(BOX))
    assert canvas.shape == (3, 256, 800)
    box = lens.to_canvas(BOX)
    assert box[2] * 800 == pytest.approx(1.5 * 0.2 * 640)
    assert box[3] * 256 == pytest.approx((0.5 * 0.1 + 1.1 * 0.2) * 320)
    torch.testing.assert_close(outline(canvas), cxcywh_to_xyxy(box), atol=0.005, rtol=0)
    torch.testing.assert_close(
        outline(lens.undo_maps(canvas)), cxcywh_to_xyxy(BOX), atol=0.005, rtol=0
    )


def test_boxes_come_back_as_they_were_even_past_the_border():
    lens, boxes = bent(), torch.rand(2, 50, 4)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(lens.to_image(lens.to_canvas(boxes)), boxes)


def test_an_output_and_its_refiner_speak_of_the_image():
    lens = bent()
    found = lens.to_canvas(BOX)[None, None]
    heads = Predictions(torch.zeros(1, 1, 1, 1), found[None])
    on_canvas = DetectorOutput(
        found, found, found, heads, refine=lambda boxes, _: 2 * boxes - found
    )
    output = lens.undo(on_canvas)
    for boxes in (output.boxes, output.heads.boxes, output.refine(BOX)):
        torch.testing.assert_close(boxes.flatten(), BOX)


def test_loading_weights_focuses_and_flattens_a_lens_within_a_model():
    image, flat = torch.rand(3, 64, 128), torch.nn.Sequential(Lens())
    model = copy.deepcopy(flat)
    model.load_state_dict(torch.nn.Sequential(bent()).state_dict())
    assert torch.equal(model(image), bent()(image))
    assert torch.equal(flat(image), image)
    model.load_state_dict(flat.state_dict())
    assert torch.equal(model(image), image)
