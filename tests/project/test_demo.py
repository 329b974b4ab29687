"""The demo, on pictures of the kinds that people have."""

import numpy as np
import pytest
from PIL import Image

from examples import demo, quantise

RANDOM = np.random.default_rng(0)


def noise(*shape, top=256, dtype=np.uint8):
    return Image.fromarray(RANDOM.integers(0, top, shape).astype(dtype))


def run(tmp_path, image, name="picture.png", **saving):
    image.save(tmp_path / name, **saving)
    quantise.main([str(tmp_path / name), "--steps", "2", "--colours", "4", "--out", str(tmp_path / "out")])
    (written,) = (tmp_path / "out").iterdir()
    with Image.open(written) as picture:
        return np.asarray(picture.convert("RGB"))


def test_the_sample_photograph(tmp_path, capsys):
    quantise.main(["--steps", "1", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    for words in ("danielbuechele", "creativecommons.org/licenses/by/2.0", "The runs agree", "argmin"):
        assert words in printed
    with Image.open(tmp_path / "china-16-colours.png") as picture:
        assert (picture.size, len(picture.getcolors())) == ((640, 427), 16)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "CMYK", "F"])
def test_colour_modes(tmp_path, mode):
    result = run(tmp_path, noise(9, 13, 3).convert(mode), "picture.tiff")
    assert result.shape == (9, 13, 3)
    assert 2 <= len(np.unique(result.reshape(-1, 3), axis=0)) <= 4


def test_sixteen_bit_greys_are_scaled(tmp_path):
    assert (run(tmp_path, Image.fromarray(np.full((3, 3), 128 * 257, np.uint16))) == 128).all()


def test_transparent_pixels_are_white(tmp_path):
    assert (run(tmp_path, Image.new("RGBA", (3, 3), (9, 9, 9, 0))) == 255).all()


def test_a_rotated_photograph_is_made_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert run(tmp_path, noise(8, 24, 3), "picture.jpg", exif=exif).shape == (24, 8, 3)


def test_one_pixel(tmp_path):
    assert run(tmp_path, Image.new("RGB", (1, 1), (1, 2, 3))).tolist() == [[[1, 2, 3]]]


@pytest.mark.parametrize("name", ["picture.jpg", "picture.png"])
def test_a_huge_photograph_is_scaled_down(tmp_path, monkeypatch, name):
    monkeypatch.setattr(quantise, "MOST_PIXELS", 200)
    assert run(tmp_path, noise(160, 320, 3), name).shape == (10, 20, 3)


@pytest.mark.parametrize(("contents", "why"), [(None, "No such file"), (b"some text", "cannot identify image")])
def test_a_file_that_is_no_picture(tmp_path, contents, why):
    path = tmp_path / "photo.jpg"
    if contents:
        path.write_bytes(contents)
    with pytest.raises(SystemExit, match=f"Cannot read .*photo.jpg as a picture: {why}"):
        quantise.main([str(path)])


def test_the_script_draws_the_same_picture_under_both(tmp_path, capsys):
    demo.main(["--size", "120", "--out", str(tmp_path)])
    assert "the same picture" in capsys.readouterr().out
    with Image.open(tmp_path / "crystal.png") as picture:
        assert picture.size == (120, 120) and np.asarray(picture).any()
