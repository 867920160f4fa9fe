import copy

from cgsa.checkpoint.initialise import build_trained_model
from cgsa.checkpoint.reading import read_model
from cgsa.data.images import find_images
from cgsa.health.shift import norm_shift
from cgsa.methods.norm_statistics import with_renewed_norms
from cgsa.predictor import config_for
from tests.helpers import assert_same_tensors


def test_fog_is_a_shift_until_the_norms_have_seen_it(source, scenes):
    stored, fog = read_model(str(source)), find_images(scenes.fog_images)
    model = build_trained_model(config_for(stored), stored)
    before = copy.deepcopy(model.state_dict())
    assert norm_shift(model, fog) > 50
    assert_same_tensors(model.state_dict(), before)
    assert norm_shift(with_renewed_norms(model, fog, len(fog)), fog) < 10
