import numpy as np
import pytest
from PIL import Image

from cgsa.data.samples import Sample
from cgsa.geometry import ResizeRule
from cgsa.methods.cgsa.focus import MOST_ZOOM, fit_zoom
from cgsa.modeling.lens import BANDS

WIDTH, HEIGHT = 1280, 720
HALF_SIZE = ResizeRule((360, 1333), keep_aspect=True)


@pytest.fixture
def zoom_for(tmp_path):
    Image.new("RGB", (WIDTH, HEIGHT)).save(file := tmp_path / "a.png")

    def fit(*, x=(0, 1), y=(0, 1), count=400, side=40, score=0.8):
        centres = np.random.default_rng(0).uniform(*zip(x, y, strict=True), (count, 2))
        boxes = np.tile(centres * [WIDTH, HEIGHT], 2) + side / 2 * np.array([-1, -1, 1, 1])
        full = Sample(str(file), boxes.astype(np.float32), np.full((count, 2), score, np.float32))
        return fit_zoom([full, Sample(full.file, full.boxes[:0], full.classes[:0])], HALF_SIZE)

    return fit


def test_a_row_of_small_objects_is_enlarged_in_shape_and_at_no_cost(zoom_for):
    zoom = zoom_for(y=(0.25, 0.35))
    columns, rows = zoom.unbind(1)
    assert rows[int(0.3 * BANDS)] == columns[BANDS // 2] > 1.2
    assert rows[-1] < 0.6
    assert columns.mean() * rows.mean() == pytest.approx(1)


def test_both_sides_are_enlarged_since_training_mirrors_the_images(zoom_for):
    columns = zoom_for(x=(0.05, 0.15), y=(0.4, 0.6))[:, 0]
    assert columns[3] == columns[-4] > columns[BANDS // 2]


def test_objects_in_one_spot_are_enlarged_only_so_far(zoom_for):
    assert zoom_for(x=(0.5, 0.5), y=(0.5, 0.5)).max() == MOST_ZOOM


@pytest.mark.parametrize(
    "objects",
    [{"y": (0, 1)}, {"count": 60}, {"score": 0.15}, {"side": 130, "count": 5000}],
    ids=["everywhere", "few", "doubtful", "large"],
)
def test_the_lens_stays_flat_where_it_would_not_help(zoom_for, objects):
    assert (zoom_for(**{"y": (0.25, 0.35)} | objects) == 1).all()
