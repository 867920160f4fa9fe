import shutil

import pytest
from detectron2.data import DatasetCatalog

from cgsa.data.catalog import image_files, load_dataset
from cgsa.data.formats import cityscapes
from cgsa.data.formats.bdd import read_frames
from cgsa.data.formats.kitti import read_cars
from cgsa.data.formats.voc import read_voc
from cgsa.errors import UserError
from tests.data.trees import CAR, PERSON, all_trees, objects_of, write, write_image
from tests.helpers import SHARED


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "datasets"))
    return all_trees(tmp_path / "datasets")


BDD_OBJECTS = [("car", CAR), ("person", PERSON), ("bicycle", CAR), ("train", CAR)]
CITY_OBJECTS = [("car", (0, 50, 30, 60)), ("person", PERSON), ("car", CAR)]


@pytest.mark.parametrize(
    ("name", "images", "objects"),
    [
        ("cityscapes_val", 2, CITY_OBJECTS),
        ("foggy_cityscapes_train_0.02", 2, CITY_OBJECTS),
        ("foggy_cityscapes_val_all", 6, CITY_OBJECTS),
        ("bdd100k_2018_val_daytime", 2, BDD_OBJECTS),
        ("bdd100k_2020_train_all", 3, BDD_OBJECTS),
        ("bdd100k_2020_val_night", 1, [("car", CAR)]),
        ("kitti_train", 2, [("car", CAR)]),
        ("sim10k_train", 3, [("car", CAR)]),
        ("pascal_voc_2007_trainval", 2, [("car", CAR), ("person", PERSON)]),
        ("clipart1k_all", 3, [("car", CAR), ("person", PERSON)]),
    ],
)
def test_native_layouts(root, name, images, objects):
    dataset = load_dataset(name)
    assert objects_of(dataset) == objects
    assert len(DatasetCatalog.get(name)) == images
    assert image_files(name) == sorted(record["file_name"] for record in dataset.records)


def test_cityscapes_marks_crowds_and_measures_masks(root):
    crowd, _, car = load_dataset("cityscapes_train").records[0]["annotations"]
    assert (crowd["iscrowd"], car["iscrowd"], car["area"]) == (1, 0, 40 * 20 - 50)


def test_the_cache_spares_the_scan_and_follows_the_files(root, monkeypatch):
    read, real = [], cityscapes._read_mask
    monkeypatch.setattr(cityscapes, "_read_mask", lambda path: read.append(path) or real(path))
    assert load_dataset("cityscapes_val").records == load_dataset("cityscapes_val").records
    assert len(read) == 2

    assert len(load_dataset("bdd100k_2018_val_daytime").records) == 2
    labels = root / "bdd100k/labels/bdd100k_labels_images_val.json"
    labels.write_text(labels.read_text().replace("night", "daytime"))
    assert len(load_dataset("bdd100k_2018_val_daytime").records) == 3


def test_missing_parts_and_odd_counts_are_reported(root, log):
    shutil.rmtree(root / "cityscapes/gtFine")
    with pytest.raises(UserError, match="cityscapes/leftImg8bit/train and cityscapes/gtFine/train"):
        load_dataset("cityscapes_train")
    assert len(image_files("cityscapes_train")) == 2  # adaptation needs no label
    assert "the official set has 2975" in log.text


@pytest.mark.skipif(not (SHARED / "data/formats").is_dir(), reason="no real annotation files")
def test_real_annotation_files(tmp_path):
    real = SHARED / "data/formats"
    (old,) = read_frames(real / "bdd100k_2018/sample_label_1.json")
    new = read_frames(real / "bdd100k_det20/det_val.json")[0]
    assert (
        (old.name, old.time_of_day)
        == (new.name, new.time_of_day)
        == ("0000f77c-6257be58.jpg", "daytime")
    )
    assert [one[0] for one in old.objects] == [one[0] for one in new.objects] == [2, 2]
    assert [car.corners for car in read_cars(real / "kitti/label_2/000001.txt")] == [
        (387.63, 181.54, 423.81, 203.12)
    ]
    write(tmp_path / "a.xml", (real / "voc/2011_003353.xml").read_bytes())
    write_image(tmp_path / "a.jpg", (375, 500))
    assert objects_of(read_voc(tmp_path)) == [("person", (129, 44.7, 375, 470))]
