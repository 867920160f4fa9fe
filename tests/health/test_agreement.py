import numpy as np
import pytest

from cgsa.committee.opinion import Opinion
from cgsa.health.agreement import agreement


def image(*objects):
    """Each object is a place, and the probabilities of two classes."""
    table = np.array(objects, np.float32).reshape(-1, 3)
    return Opinion(np.float32([0, 0, 8, 8]) + 10 * table[:, :1], table[:, 1:])


REFERENCE = [image((0, 0.9, 0), (1, 0.8, 0), (2, 0, 0.7))] * 4
CARS = 8**0.5 / (8**0.5 + 4**0.5)  # the first class's share of the mean


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([(0, 0.1, 0), (1, 0.2, 0), (2, 0, 0.05)], 100),  # only ranks count
        ([(0, 0.9, 0), (1, 0.8, 0), (2, 0, 0.7), (5, 0.1, 0)], 100),
        ([(0, 0.9, 0), (1, 0.8, 0)], 100 * CARS),  # a class has faded
        ([(0, 0.9, 0), (2, 0, 0.7)], 100 - 50 * CARS),
        ([(0, 0, 0.9), (1, 0, 0.8), (2, 0.7, 0)], 0),
        ([], 0),
    ],
)
def test_it_is_ap50_where_the_committee_is_sure(found, expected):
    assert agreement([image(*found)] * 4, REFERENCE)[0] == pytest.approx(expected)


def test_duplicates_and_strays_cost_precision():
    reference = [image((0, 0.9, 0), (1, 0.9, 0))]
    for wrong in (0, 5):
        found = image((0, 0.9, 0), (wrong, 0.8, 0), (1, 0.7, 0))
        assert agreement([found], reference)[0] == pytest.approx(100 * (1 + 2 / 3) / 2)


def test_a_doubtful_box_is_part_of_an_object_and_never_a_mistake():
    reference = [image((0, 1.0, 0), (1, 0.325, 0))]  # half an object
    assert agreement([image((1, 0.9, 0), (0, 0.8, 0))], reference)[0] == pytest.approx(100)
    assert agreement([image((0, 0.8, 0))], reference)[0] == pytest.approx(100 / 1.5)


def test_resamples_spread_where_images_differ_and_an_empty_reference_is_no_nan():
    assert agreement(REFERENCE, REFERENCE).std() == pytest.approx(0, abs=1e-6)
    assert agreement([*REFERENCE[:2], image(), image()], REFERENCE).std() > 10
    assert not agreement(REFERENCE, [image()] * 4).any()
