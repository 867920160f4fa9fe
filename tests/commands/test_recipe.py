import pytest

from cgsa.commands import recipe
from cgsa.errors import UserError
from cgsa.settings import apply, load_config, shipped_config

IMAGES = 1000


def fitted(settings, trained_size):
    cfg = load_config(shipped_config("command/adapt.yaml"))
    apply(cfg, {"MODEL.DEVICE": "cpu", "INPUT.SIZE": [360, 1333]} | settings)
    recipe.fit_batch(cfg, IMAGES, settings)
    recipe.fit_teacher(cfg, IMAGES, trained_size)
    return cfg


@pytest.mark.parametrize(
    ("trained_size", "teaching", "judging"),
    [(800, [1.5], [1.5, 2.0]), (360, [1.0, 1.25], [1.0, 1.25])],
)
def test_on_a_cpu_one_view_teaches_only_if_it_is_much_enlarged(trained_size, teaching, judging):
    cfg = fitted({"MODEL.DETECTOR": "hub"}, trained_size)
    assert (teaching, judging) == (cfg.ADAPT.COMMITTEE_SCALES, cfg.HEALTH.SCALES)
    assert cfg.SOLVER.BACKBONE_LR_FACTOR == 0


@pytest.mark.parametrize(
    "settings",
    [{"MODEL.DETECTOR": "hub", "MODEL.DEVICE": "cuda"}, {"MODEL.BACKBONE.FREEZE_NORM": False}],
)
def test_a_gpu_or_a_backbone_with_live_norms_gets_the_whole_recipe(settings):
    cfg = fitted(settings, 800)
    assert cfg.SOLVER.BACKBONE_LR_FACTOR > 0 and cfg.ADAPT.COMMITTEE_SCALES == [1.5, 2.0]


@pytest.mark.parametrize(
    ("settings", "shift", "kept"),
    [
        ({}, 10, True),
        ({}, 40, False),
        ({"ADAPT.KEEP_NORMS": False}, None, False),
        ({"ADAPT.KEEP_NORMS": True}, None, True),
        ({"ADAPT.TEACHER": "ema"}, None, False),
        ({"ADAPT.NORM_IMAGES": 0}, None, False),
        ({"MODEL.BACKBONE.FREEZE_NORM": True, "MODEL.DEVICE": "cuda"}, None, False),
    ],
)
def test_only_a_mild_shift_leaves_the_backbone_and_the_norms_alone(settings, shift, kept):
    cfg = fitted({"MODEL.BACKBONE.FREEZE_NORM": False} | settings, 360)
    recipe.fit_shift(cfg, IMAGES, lambda: shift or pytest.fail("no need to measure"), settings)
    assert cfg.ADAPT.KEEP_NORMS == (cfg.SOLVER.BACKBONE_LR_FACTOR == 0) == kept


@pytest.mark.parametrize(
    ("settings", "shift", "untimed", "timed"),
    [({}, 10, 3, 3), ({}, 40, 10, 16), ({"SOLVER.EPOCHS": 7}, 10, 7, 7)],
)
def test_a_mild_shift_shortens_the_run(settings, shift, untimed, timed):
    settings = settings | {"MODEL.BACKBONE.FREEZE_NORM": False, "SOLVER.IMS_PER_BATCH": 10}
    cfg = fitted(settings, 360)
    recipe.fit_shift(cfg, IMAGES, lambda: shift, settings)
    recipe.fit_length(cfg, IMAGES, None, None)
    assert (untimed * 100, timed * 100) == (cfg.SOLVER.MAX_ITER, cfg.SOLVER.MAX_TIMED_ITER)


def test_a_model_at_its_own_size_also_looks_at_smaller_images():
    cfg = fitted({"MODEL.BACKBONE.FREEZE_NORM": False}, 360)
    assert cfg.ADAPT.COMMITTEE_SCALES == cfg.HEALTH.SCALES == [0.75, 1.0, 1.25]


def test_the_rate_and_the_length_follow_the_batch_that_the_user_gives():
    usual, halved = fitted({}, 360), fitted({"SOLVER.IMS_PER_BATCH": 2}, 360)
    for cfg in (usual, halved):
        recipe.fit_length(cfg, 200, None, None)
    assert (usual.SOLVER.IMS_PER_BATCH, halved.SOLVER.IMS_PER_BATCH) == (4, 2)
    assert halved.SOLVER.BASE_LR == usual.SOLVER.BASE_LR / 2
    assert halved.SOLVER.MAX_ITER == usual.SOLVER.MAX_ITER * 2
    with pytest.raises(UserError, match="IMS_PER_BATCH is 0"):
        recipe.take_settings(usual, {"SOLVER.IMS_PER_BATCH": 0})
