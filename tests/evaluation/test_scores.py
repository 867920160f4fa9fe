import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import cgsa
from cgsa.errors import UserError
from cgsa.evaluation.detections import Detections
from cgsa.evaluation.scoring import Scorer
from tests.data.trees import CAR, PERSON, voc_tree, write, write_image

NOTHING = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))


def detections(*rows):
    return Detections(*map(np.array, zip(*rows, strict=True)))


@pytest.mark.parametrize("seed", range(3))
def test_ap_equals_pycocotools(tmp_path, seed):
    random, ids = np.random.default_rng(seed), [2, 5, 9]
    write_image(tmp_path / "a.png", (400, 400))
    images = [{"id": i, "file_name": "a.png", "width": 400, "height": 400} for i in (30, 4, 11, 7)]
    annotations, found = [], []
    for image in images:
        boxes = np.concatenate(
            [random.uniform(0, 200, (12, 2)), random.uniform(5, 150, (12, 1)).repeat(2, 1)], 1
        )
        labels = random.integers(3, size=12)
        for box, label in zip(boxes.tolist(), labels, strict=True):
            extra = {"area": 0.8 * box[2] * box[3], "iscrowd": int(random.random() < 0.1)}
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image["id"],
                    "category_id": ids[label],
                    "bbox": box,
                }
                | extra
            )
        guesses = boxes.repeat(30, 0) * random.uniform(0.8, 1.2, (360, 4))
        guesses[:, 2:] += guesses[:, :2]
        found.append(Detections(guesses, random.random(360).round(2), labels.repeat(30)))
    categories = [{"id": i, "name": f"c{i}"} for i in ids]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    file = str(write(tmp_path / "a.json", json.dumps(content)))

    scorer = Scorer(file, ["c2", "c5", "c9"])
    scores, truth = scorer.score(found, "source"), COCO(file)
    reference = COCOeval(truth, truth.loadRes(scorer._as_coco(found)), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert list(scores.summary.values())[:6] == pytest.approx(100 * reference.stats[:6])
    by_class = 100 * reference.eval["precision"][0, :, :, 0, -1].mean(0)
    assert list(scores.per_class_ap50.values()) == pytest.approx(by_class)


@pytest.mark.parametrize("protocol", ["coco", "voc07", "voc12"])
def test_no_detection_scores_zero_and_not_nan(tmp_path, protocol):
    scores = Scorer(str(voc_tree(tmp_path)), ["car"], protocol).score([NOTHING] * 3, "teacher")
    assert scores.summary["AP50"] == 0 and scores.per_class_ap50 == {"car": 0}
    assert json.loads(json.dumps(scores.as_json(), allow_nan=False))["model"] == "teacher"


def test_voc_protocols_and_calibration_on_a_case_worked_by_hand(tmp_path):
    found = [
        detections((CAR, 0.95, 0), (CAR, 0.91, 0), (PERSON, 0.35, 1), (PERSON, 0.1, 0)),
        detections((CAR, 0.65, 0), (PERSON, 0.62, 1)),  # this person is difficult
        NOTHING,
    ]
    data = str(voc_tree(tmp_path))
    # Cars: hit, duplicate, hit. So precision is 1 up to recall 1/2, then 2/3.
    for protocol, car in [("voc12", (1 + 2 / 3) / 2), ("voc07", (6 + 5 * 2 / 3) / 11)]:
        scores = Scorer(data, ["car", "person"], protocol).score(found, "source")
        assert scores.per_class_ap50 == pytest.approx({"car": 100 * car, "person": 100})
    gaps = 1 * (1 - 0.35) + 2 * (1 - 0.635) + 2 * (0.93 - 0.5)
    assert scores.summary["ECE"] == pytest.approx(100 * gaps / 5)


def test_edited_labels_count_and_a_corrupt_image_is_an_error(source, tmp_path):
    root = voc_tree(tmp_path / "voc")
    assert set(cgsa.evaluate(source, root).per_class_ap50) == {"car", "person"}
    for sheet in root.glob("Annotations/*.xml"):
        sheet.write_text(sheet.read_text().replace("person", "bus"))
    assert set(cgsa.evaluate(source, root).per_class_ap50) == {"car", "bus"}
    image = root / "JPEGImages/000002.jpg"
    image.write_bytes(image.read_bytes()[:1500])
    with pytest.raises(UserError, match=r"000002\.jpg"):
        cgsa.evaluate(source, root)
