import pytest

from cgsa.health.choice import Candidate, deserves_keeping, has_collapsed


def history(*healths, last_noise=0):
    spreads = [0] * (len(healths) - 1) + [last_noise * 1.5**0.5]
    return [
        Candidate(step, [health, health - spread, health + spread])
        for step, (health, spread) in enumerate(zip(healths, spreads, strict=True))
    ]


@pytest.mark.parametrize(
    ("healths", "noise", "kept"),
    [
        ((80, 85), 0, True),
        ((80, 80), 0, False),
        ((80, 80.3), 0, False),
        ((80, 81), 3, True),
        ((80, 79.5), 3, False),
        ((80, 90, 89.5), 0, True),
        ((80, 90, 87), 0, False),
        ((80, 90, 87), 4, True),
        ((80, 90, 89.2, 88.4), 0, False),  # a slow slide is measured from the best
    ],
)
def test_the_newest_is_kept_if_it_beats_the_source_and_nothing_clearly_beats_it(
    healths, noise, kept
):
    assert deserves_keeping(history(*healths, last_noise=noise)) == kept


@pytest.mark.parametrize(
    ("healths", "noise", "collapsed"),
    [
        ((80, 20), 0, False),
        ((80, 60, 20), 0, True),
        ((80, 60, 78, 60), 0, False),
        ((50, 90, 75, 70), 0, True),
        ((80, 60, 60), 15, False),
    ],
)
def test_a_collapse_is_two_clear_falls_in_a_row(healths, noise, collapsed):
    assert has_collapsed(history(*healths, last_noise=noise)) == collapsed
