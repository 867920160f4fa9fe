"""Miniature data sets in their makers' layouts, written from the format descriptions."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 96, 64
CAR, PERSON = (10, 20, 50, 40), (60, 8, 72, 48)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_image(path, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(len(path.name)).integers(256, size=(size[1], size[0], 3))
    Image.fromarray(pixels.astype(np.uint8)).save(path, **options)
    return path


def voc_xml(objects, size=(WIDTH, HEIGHT)):
    body = "".join(
        f"<object><name>{name}</name><difficult>{int(difficult)}</difficult><bndbox>"
        f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        "</bndbox></object>\n"
        for name, (x1, y1, x2, y2), difficult in objects
    )
    header = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n{header}\n{body}</annotation>"


def voc_tree(root, splits=()):
    for number in range(3):
        write_image(root / f"JPEGImages/{number:06}.jpg")
        objects = [("car", CAR, False), ("person", PERSON, number == 1)] if number < 2 else []
        write(root / f"Annotations/{number:06}.xml", voc_xml(objects))
    for split in splits:
        write(root / f"ImageSets/Main/{split}.txt", "000000\n000001\n")
    return root


def cityscapes_tree(root):
    ids = np.full((HEIGHT, WIDTH), 7, np.uint16)  # road
    ids[20:40, 10:50], ids[8:48, 60:72] = 26000, 24003
    ids[20:25, 10:20] = 7  # the car does not fill its box
    ids[50:60, 0:30], ids[0:5, 0:5] = 26, 29001  # a crowd of cars, and a caravan
    for split in ("train", "val"):
        for number in range(2):
            scene = f"{split}/ulm/ulm_{number:06}_000019"
            write_image(root / f"leftImg8bit/{scene}_leftImg8bit.png")
            for density in ("0.005", "0.01", "0.02"):
                write_image(
                    root / f"leftImg8bit_foggy/{scene}_leftImg8bit_foggy_beta_{density}.png"
                )
            Image.fromarray(ids).save(write(root / f"gtFine/{scene}_gtFine_instanceIds.png", b""))


def bdd_tree(root):
    def box(category, corners):
        return {
            "category": category,
            "box2d": dict(zip(["x1", "y1", "x2", "y2"], corners, strict=True)),
        }

    for split in ("train", "val"):
        for file, (walker, bike) in [
            (f"bdd100k_labels_images_{split}.json", ("person", "bike")),
            (f"det_20/det_{split}.json", ("pedestrian", "bicycle")),
        ]:
            labels = [box("car", CAR), box(walker, PERSON), box(bike, CAR), box("train", CAR)]
            labels += [box("traffic sign", CAR), {"category": "lane", "poly2d": []}]
            frames = [
                {"name": "a.jpg", "attributes": {"timeofday": "daytime"}, "labels": labels},
                {"name": "b.jpg", "attributes": {"timeofday": "daytime"}},
                {"name": "c.jpg", "attributes": {"timeofday": "night"}, "labels": labels[:1]},
            ]
            write(root / "labels" / file, json.dumps(frames))
        for name in "abc":
            write_image(root / f"images/100k/{split}/{name}.jpg")


def kitti_tree(root):
    line = "{} 0.00 0 1.5 {} {} {} {} 1.6 1.8 3.6 -1.5 2.3 58.4 1.5\n"
    for number in range(2):
        write_image(root / f"training/image_2/{number:06}.png")
        text = (
            line.format("Car", *CAR) + line.format("Van", *PERSON) + line.format("DontCare", *CAR)
        )
        write(root / f"training/label_2/{number:06}.txt", text)


def all_trees(root):
    cityscapes_tree(root / "cityscapes")
    bdd_tree(root / "bdd100k")
    kitti_tree(root / "kitti")
    voc_tree(root / "sim10k/VOC2012")
    voc_tree(root / "VOC2007", ["trainval", "test"])
    voc_tree(root / "VOC2012", ["trainval"])
    voc_tree(root / "clipart", ["train", "test"])
    for number in range(2):
        write_image(root / f"coco/train2017/{number:012}.jpg")
    return root


def objects_of(dataset, index=0):
    return [
        (dataset.class_names[one["category_id"]].lower(), tuple(round(v, 3) for v in one["bbox"]))
        for one in dataset.records[index]["annotations"]
    ]
