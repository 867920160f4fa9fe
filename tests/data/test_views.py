import numpy as np
import pytest
import torch
from PIL import Image

from cgsa.data.loader import Batches, Stream, prefetch
from cgsa.data.samples import Sample
from cgsa.data.views import LabelledView, WeakAndStrongViews, WeakView
from cgsa.errors import UserError
from cgsa.geometry import ResizeRule
from tests.data.trees import write, write_image
from tests.helpers import config


def painted_sample(path, random):
    """A white box on black."""
    (x, y), (w, h) = random.integers(0, 60, 2), random.integers(25, 60, 2)
    pixels = np.zeros((130, 170, 3), np.uint8)
    pixels[y : y + h, x : x + w] = 255
    Image.fromarray(pixels).save(path)
    return Sample(str(path), np.array([[x, y, x + w, y + h]], np.float32), np.array([0]))


def bright_extent(image):
    grey = image.float().mean(0)
    rows, columns = torch.where(grey > (grey.max() + grey.min()) / 2)
    return torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).float()


@pytest.mark.parametrize("keep_aspect", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_boxes_follow_their_pixels_through_every_augmentation(tmp_path, seed, keep_aspect):
    random = np.random.default_rng(seed)
    rule = ResizeRule((160, 224), keep_aspect)
    view = LabelledView(resize=rule, flip=0.5, photometric=0.5, zoom_out=0.5, iou_crop=0.8)
    entry = view(painted_sample(tmp_path / "a.png", random), random)
    assert entry["image"].shape[1:] == entry["instances"].image_size
    (box,) = entry["instances"].gt_boxes.tensor
    torch.testing.assert_close(box, bright_extent(entry["image"]), atol=2, rtol=0)


def test_shaking_moves_and_zooms_objects_but_keeps_one_size_for_the_batch(tmp_path):
    random = np.random.default_rng(0)
    view = LabelledView(resize=ResizeRule((160, 400), keep_aspect=True), shake=1.0)
    sample = painted_sample(tmp_path / "a.png", random)
    entries = [view(sample, random) for _ in range(30)]
    assert {entry["image"].shape for entry in entries} == {(3, 160, 209)}
    boxes = torch.cat([entry["instances"].gt_boxes.tensor for entry in entries])
    extents = torch.stack([bright_extent(entry["image"]) for entry in entries])
    torch.testing.assert_close(boxes, extents, atol=2, rtol=0)
    sides = boxes[:, 2:] - boxes[:, :2]
    assert (boxes.std(0) > 10).all() and (sides.amax(0) > 1.4 * sides.amin(0)).all()


@pytest.mark.parametrize("seed", range(10))
def test_weak_and_strong_views_share_their_geometry(tmp_path, seed):
    random = np.random.default_rng(seed)
    views = WeakAndStrongViews.from_config(
        config({"INPUT.SIZE": [64, 128], "ADAPT.TEACHER_SCALE": 1.5})
    )
    entry = views(painted_sample(tmp_path / "a.png", random).file, random)
    assert entry.keys() == {"file_name", "image", "strong"}
    assert (entry["image"].shape, entry["strong"].shape) == ((3, 96, 192), (3, 64, 128))
    torch.testing.assert_close(
        bright_extent(entry["image"]) / 1.5, bright_extent(entry["strong"]), atol=1.5, rtol=0
    )


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((360, 640), (750, 1333)),
        ((600, 500), (960, 800)),
        ((1, 1), (800, 800)),
        ((2, 9000), (32, 1333)),
    ],
)
def test_keeping_aspect(shape, expected):
    assert ResizeRule((800, 1333), keep_aspect=True).output_size(*shape) == expected


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_extreme_shapes_survive_augmentation(tmp_path, size):
    sample = Sample(
        str(write_image(tmp_path / "a.png", size)),
        np.array([[0, 0, *size]], np.float32),
        np.array([0]),
    )
    view = LabelledView.from_config(config({"INPUT.SIZE": [64, 64]}))
    for seed in range(10):
        assert view(sample, np.random.default_rng(seed))["image"].shape == (3, 64, 64)


def test_batches_depend_on_position_alone_and_cover_each_epoch():
    def view(item, random):
        return {"item": item, "draws": (random.random(), torch.rand(()).item())}

    def read(size, indices, workers=0, seed=0):
        batches = Batches({"a": Stream(range(6), view)}, seed=seed, size=size)
        return [entry for batch in prefetch(batches, indices, workers) for entry in batch["a"]]

    entries = read(2, range(6))
    assert entries == read(3, range(4), workers=2) != read(2, range(6), seed=1)
    assert entries[8:] == read(2, range(4, 6))
    first, second = ([entry["item"] for entry in part] for part in (entries[:6], entries[6:]))
    assert first != second and sorted(first) == sorted(second) == list(range(6))


def test_a_corrupt_image_is_skipped_and_named_once(tmp_path, log):
    good, bad = str(write_image(tmp_path / "good.png")), str(write(tmp_path / "bad.png", b"no"))
    view = WeakView(resize=ResizeRule((32, 32)))
    batch = Batches({"a": Stream([good, bad], view)}, seed=0, size=6)[0]
    assert {entry["file_name"] for entry in batch["a"]} == {good}
    assert len({id(record) for record in log.records if "bad.png" in record.getMessage()}) == 1
    with pytest.raises(UserError, match=r"^none of the 1 training images"):
        next(prefetch(Batches({"a": Stream([bad], view)}, seed=0, size=1), [0], workers=1))
