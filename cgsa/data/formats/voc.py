"""Pascal VOC: one XML file for each image."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from cgsa.data.images import find_files, find_images
from cgsa.data.records import Annotation, Dataset, parsing
from cgsa.errors import UserError
from cgsa.names import canonical


class _Sheet(NamedTuple):
    """One XML file."""

    file_name: str
    size: tuple[int, int] | None
    objects: list[tuple[str, Annotation]]


def is_voc(folder: Path) -> bool:
    return bool(find_files(_annotation_folder(folder), (".xml",)))


def read_voc(
    folder: Path,
    image_root: Path | None = None,
    *,
    split: Path | None = None,
    class_names: Sequence[str] | None = None,
) -> Dataset:
    """`class_names` picks the classes to keep; by default all that occur, sorted."""
    annotations = _annotation_folder(folder)
    if split is None:
        files = find_files(annotations, (".xml",))
        ids = [_id(file, annotations) for file in files]
    else:
        ids = _split_ids(split)
        files = [str(annotations / f"{image_id}.xml") for image_id in ids]
    sheets = [_read_sheet(Path(file)) for file in files]
    if class_names is None:
        spellings = {canonical(name): name for sheet in sheets[::-1] for name, _ in sheet.objects}
        class_names = [spellings[key] for key in sorted(spellings)]
    labels = {canonical(name): label for label, name in enumerate(class_names)}

    dataset, images = Dataset(class_names), _ImageIndex(folder, image_root)
    for image_id, sheet in zip(ids, sheets, strict=True):
        objects = [
            annotation._replace(label=labels[canonical(name)])
            for name, annotation in sheet.objects
            if canonical(name) in labels
        ]
        dataset.add_checked(images.find(image_id, sheet.file_name), image_id, sheet.size, objects)
    return dataset


def voc_images(
    folder: Path, image_root: Path | None = None, *, split: Path | None = None
) -> list[str]:
    images = _ImageIndex(folder, image_root)
    return images.files if split is None else [images.find(one) for one in _split_ids(split)]


class _ImageIndex:
    def __init__(self, folder: Path, root: Path | None) -> None:
        standard = folder / "JPEGImages"
        self.root = root or (standard if standard.is_dir() else folder)
        self.files = find_images(self.root)
        self.by_id = {Path(file).stem: file for file in self.files}
        self.by_id |= {_id(file, self.root): file for file in self.files}

    def find(self, image_id: str, file_name: str = "") -> str:
        # Files get renamed in pairs, leaving the name inside the XML stale, so that comes last.
        for key in (image_id, Path(image_id).name, Path(file_name.replace("\\", "/")).stem):
            if key in self.by_id:
                return self.by_id[key]
        raise UserError(f"there is no image for {image_id} in {self.root}")


def _annotation_folder(folder: Path) -> Path:
    return folder / "Annotations" if (folder / "Annotations").is_dir() else folder


def _id(file: str, root: Path) -> str:
    return Path(file).relative_to(root).with_suffix("").as_posix()


def _split_ids(split: Path) -> list[str]:
    with parsing(split, "a list of image ids"):
        return [line.strip() for line in split.read_text("utf-8-sig").splitlines() if line.strip()]


def _read_sheet(path: Path) -> _Sheet:
    with parsing(path, "plain VOC XML"):
        root = ElementTree.parse(path).getroot()
        if root is None or root.tag != "annotation":
            raise ValueError("its root is not <annotation>")
        width, height = (
            int(float(root.findtext(f"size/{key}") or 0)) for key in ("width", "height")
        )
        objects = [(_text(node, "name"), _annotation(node)) for node in root.findall("object")]
        size = (width, height) if width and height else None
        return _Sheet((root.findtext("filename") or "").strip(), size, objects)


def _annotation(node: Element) -> Annotation:
    x1, y1, x2, y2 = (
        float(_text(node, f"bndbox/{key}")) for key in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = (node.findtext("difficult") or "").strip().lower() in ("1", "true")
    # VOC counts pixels from 1 and includes both ends.
    return Annotation(0, (x1 - 1, y1 - 1, x2, y2), difficult=difficult)


def _text(node: Element, tag: str) -> str:
    text = (node.findtext(tag) or "").strip()
    if not text:
        raise KeyError(f"<{tag}>")
    return text
