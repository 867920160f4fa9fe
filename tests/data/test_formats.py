import json

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from PIL import Image

from cgsa.data.catalog import image_files, load_dataset
from cgsa.data.images import read_image
from cgsa.data.samples import training_samples
from cgsa.errors import UserError
from tests.data.trees import (
    CAR,
    HEIGHT,
    PERSON,
    WIDTH,
    objects_of,
    voc_tree,
    voc_xml,
    write,
    write_image,
)

BOTH = [("car", CAR), ("person", PERSON)]


def coco(
    ids=(1, 2),
    image_id=7,
    name="sub/a.jpg",
    names=("car", "person"),
    boxes=(CAR, PERSON),
    size=(WIDTH, HEIGHT),
):
    return {
        "images": [{"id": image_id, "file_name": name, "width": size[0], "height": size[1]}],
        "annotations": [
            {"image_id": image_id, "category_id": ids[n % 2], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, (x1, y1, x2, y2) in enumerate(boxes)
        ],
        "categories": [{"id": i, "name": n} for i, n in zip(ids, names, strict=True)],
    }


def load_coco(folder, content, encoding="utf-8"):
    write_image(folder / "images/sub/a.jpg")
    text = json.dumps(content, indent=1).replace("\n", "\r\n")
    return load_dataset(str(write(folder / "annotations/val.json", text.encode(encoding))))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "variation",
    [
        {},
        {"ids": (0, 1)},
        {"ids": (90, 3)},
        {"image_id": "a"},
        {"name": "sub\\a.jpg"},
        {"names": (" CAR ", "Person")},
    ],
)
def test_coco_as_people_save_it(tmp_path, variation, encoding):
    dataset = load_coco(tmp_path, coco(**variation), encoding)
    assert objects_of(dataset) == BOTH
    assert training_samples(dataset, ["person", "car"])[0].classes.tolist() == [1, 0]


def test_bad_boxes_are_clipped_or_dropped_and_counted(tmp_path, log):
    boxes = [(-5, 2, 20, 99), (4, 4, 4, 9), (200, 0, 210, 9), (1, 1, float("nan"), 5)]
    assert objects_of(load_coco(tmp_path, coco(boxes=boxes))) == [("car", (0, 2, 20, HEIGHT))]
    assert "1 boxes clipped" in log.text and "3 boxes dropped" in log.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"bbox": []}], "is not COCO JSON"),
        ({"images": [], "annotations": []}, "'categories' is missing"),
        (coco(name="b.jpg"), "cannot find b.jpg"),
        (coco(names=("car", None)), "a class has no name"),
        (coco(size=(float("inf"), 64)), "infinity"),
        (coco(ids=(1, 1)), "category id 1 more than once"),
        (coco() | {"categories": []}, "does not list both"),
        (coco(size=(960, 640)), "is 96x64 but was annotated at 960x640"),
    ],
)
def test_bad_coco_names_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load_coco(tmp_path, content)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_an_exif_turn_still_cover_their_object(tmp_path, orientation):
    pixels, exif = np.zeros((HEIGHT, WIDTH), np.uint8), Image.Exif()
    pixels[20:40, 10:50], exif[274] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    file = write(tmp_path / "a.json", json.dumps(coco(name="a.png", boxes=[CAR])))
    ((_, box),) = objects_of(load_dataset(str(file)))
    rows, columns = torch.where(read_image(tmp_path / "a.png")[0] > 0)
    assert box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


def test_voc_folder_split_list_and_flat_folder(tmp_path):
    root = voc_tree(tmp_path / "voc", ["val"])
    write(root / "Annotations/._000000.xml", b"\0\5")
    assert objects_of(load_dataset(str(root))) == BOTH
    assert len(load_dataset(str(root / "ImageSets/Main/val.txt")).records) == 2

    xml = voc_xml([("Car", (10.5, 20, 50, 40), False)], size=(0, 0)).replace("\n", "\r\n")
    write(tmp_path / "flat/é 1.xml", xml.encode("utf-8-sig"))
    write_image(tmp_path / "flat/é 1.JPG")
    assert objects_of(load_dataset(str(tmp_path / "flat"))) == [("car", (10.5, 20, 50, 40))]


def test_xml_with_entities_is_refused(tmp_path):
    write_image(tmp_path / "a.jpg")
    write(
        tmp_path / "a.xml",
        '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><annotation>&y;</annotation>',
    )
    with pytest.raises(UserError, match=r"a\.xml is not plain VOC XML: EntitiesForbidden"):
        load_dataset(str(tmp_path))


@pytest.mark.parametrize(
    "description",
    [
        "train: train/images\nval: valid/images\nnames: [car, no]",
        "\ufefftrain: ../train/images\r\nval: [../valid/images]\r\n"
        "names:\r\n  1: no\r\n  0: car\r\n",
    ],
)
def test_yolo_splits_backgrounds_and_polygons(tmp_path, description):
    for name in ("train/images/a.jpg", "valid/images/b.jpg", "valid/images/empty.jpg"):
        write_image(tmp_path / name)
    write(tmp_path / "train/labels/a.txt", "0 0.5 0.5 0.5 0.25\r\n\r\n")
    write(tmp_path / "valid/labels/b.txt", "1 0.25 0.25 0.5 0.25 0.5 1")
    name = str(write(tmp_path / "data.yaml", description))
    assert objects_of(load_dataset(name, "train")) == [("car", (24, 24, 72, 40))]
    validation = load_dataset(name)
    assert [objects_of(validation, n) for n in (0, 1)] == [[("no", (24, 16, 48, 64))], []]
    write(tmp_path / "valid/labels/b.txt", "0 10 10 20 20")
    with pytest.raises(UserError, match=r"b.txt is not YOLO labels: line 1 "):
        load_dataset(name)


@pytest.mark.parametrize("seed", range(5))
def test_all_formats_read_random_boxes_alike(tmp_path, seed):
    random = np.random.default_rng(seed)
    low = random.uniform(0, 30, (6, 2)).round(2)
    boxes = np.concatenate([low, low + random.uniform(1, 30, (6, 2)).round(2)], 1)
    names = ["car", "person"] * 3
    write_image(tmp_path / "a.jpg")
    write(tmp_path / "a.json", json.dumps(coco(name="a.jpg", boxes=boxes.tolist())))
    write(tmp_path / "a.xml", voc_xml(zip(names, boxes, [False] * 6, strict=True)))
    shares = np.concatenate([(low + boxes[:, 2:]) / 2, boxes[:, 2:] - low], 1) / (
        [WIDTH, HEIGHT] * 2
    )
    np.savetxt(tmp_path / "a.txt", np.column_stack([[0, 1] * 3, shares]))
    write(tmp_path / "data.yaml", "val: .\nnames: [car, person]")
    for name in (tmp_path / "a.json", tmp_path, tmp_path / "data.yaml"):
        (sample,) = training_samples(load_dataset(str(name)), ["car", "person"])
        np.testing.assert_allclose(sample.boxes, boxes, atol=1e-4)
        assert sample.classes.tolist() == [0, 1] * 3


def test_a_data_set_that_the_user_registered(tmp_path):
    box = {"bbox": [10, 20, 40, 20], "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0}
    record = {"file_name": str(write_image(tmp_path / "a.jpg")), "annotations": [box]}
    DatasetCatalog.register("my_own", lambda: [record])
    MetadataCatalog.get("my_own").thing_classes = ["car"]
    assert objects_of(load_dataset("my_own")) == [("car", CAR)]
    assert image_files("my_own") == [record["file_name"]]


def test_unmatched_class_names_are_listed(tmp_path, log):
    dataset = load_coco(tmp_path, coco())
    assert training_samples(dataset, ["bus", "Person"])[0].classes.tolist() == [1]
    assert "only the data has: car" in log.text and "only the model has: bus" in log.text
    with pytest.raises(UserError, match="no class name is shared"):
        training_samples(dataset, ["bus"])
