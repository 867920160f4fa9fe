"""Giving rare classes more images and more weight, so that a student does not forget them."""

from collections.abc import Iterable, Sequence

import numpy as np

from cgsa.committee.opinion import Opinion
from cgsa.data.samples import Sample

PRESENT = 0.5  # of the top score in all images, since detectors differ in how sure they get
MOST_WEIGHT = 4.0  # or a class that is absent, and has only stray labels, would outweigh the rest


def repeat_rare(samples: Sequence[Sample], most: int) -> list[Sample]:
    """Each by the square root of how much rarer its rarest class is than the commonest one.

    The samples' classes are soft: a probability of each class for each box.
    """
    scores = np.stack([sample.classes.max(0, initial=0) for sample in samples])
    present = scores > PRESENT * scores.max()
    images = present.sum(0).clip(min=1)
    repeats = (present * np.sqrt(images.max() / images)).max(1).round().clip(1, most)
    return [one for one, count in zip(samples, repeats, strict=True) for _ in range(int(count))]


def class_weights(labels: Iterable[Opinion]) -> np.ndarray:
    """By the square root of how much rarer each is than the commonest. The mean label weighs 1."""
    objects = np.sum([one.probabilities.sum(0) for one in labels], 0).clip(min=1e-6)
    weights = np.sqrt(objects.max() / objects).clip(max=MOST_WEIGHT)
    return weights / np.average(weights, weights=objects)
