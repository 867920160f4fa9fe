import numpy as np
import pytest
from PIL import Image, ImageOps

from cgsa.data import images
from cgsa.data.images import find_images, read_header, read_image, to_rgb
from cgsa.errors import UserError
from tests.data.trees import write, write_image

GREY = (np.arange(48, dtype=np.uint8) * 5).reshape(6, 8)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("palette.png", Image.fromarray(GREY).convert("P")),
        ("alpha.png", Image.fromarray(GREY).convert("RGBA")),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.tiff", Image.fromarray(GREY.astype(np.uint16) * 257)),
    ],
)
def test_every_mode_gives_the_same_rgb(tmp_path, name, image):
    image.save(tmp_path / name)
    assert np.array_equal(to_rgb(read_image(tmp_path / name)), np.dstack([GREY] * 3))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_and_their_sizes_are_upright(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = write_image(tmp_path / f"a.{suffix}", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(path))
    assert expected.size == ((64, 96) if orientation >= 5 else (96, 64)) == read_header(path)[:2]
    assert np.array_equal(to_rgb(read_image(path)), expected)


def test_a_folder_gives_its_images_and_none_of_its_clutter(tmp_path):
    wanted = [write_image(tmp_path / name) for name in ("A.JPG", "naïve dir/deep/猫 1.png")]
    for name in (".DS_Store", "._A.JPG", "notes.txt", "__MACOSX/A.JPG", ".thumbnails/a.png"):
        write(tmp_path / name, b"x")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == list(map(str, wanted))


def test_broken_and_huge_images_are_named(tmp_path, monkeypatch):
    path = write_image(tmp_path / "a.jpg")
    with pytest.raises(UserError, match=r"cut\.jpg: image file is truncated"):
        read_image(write(tmp_path / "cut.jpg", path.read_bytes()[:1500]))
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(UserError, match=r"a\.jpg: it has more than 1,000 pixels"):
        read_header(path)
