"""Reduce a photograph to a few colours with k-means, in plain NumPy, with and without `ten.fuse`."""

import argparse
import importlib.util
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import tenfold as ten

CREDIT = (
    "china.jpg, scikit-learn's sample. Some rights reserved by danielbuechele\n"
    "  (https://www.flickr.com/photos/danielbuechele/), under https://creativecommons.org/licenses/by/2.0/"
)
# NumPy holds two arrays of pixels x colours x 3 floats at once, so a camera's full size would exhaust most machines.
MOST_PIXELS = 1_000_000


def assign(pixels, centres):
    """The nearest centre to each pixel."""
    differences = pixels[:, None, :] - centres[None, :, :]
    return (differences**2).sum(axis=2).argmin(axis=1)


def kmeans(pixels, centres, steps):
    for _ in range(steps):
        labels = assign(pixels, centres)
        counts = np.bincount(labels, minlength=len(centres))[:, None]
        sums = np.stack([np.bincount(labels, channel, len(centres)) for channel in pixels.T], axis=1)
        centres = np.where(counts > 0, sums / np.maximum(counts, 1), centres).astype(np.float32)
    return centres, assign(pixels, centres)


def read_photograph(path):
    """Upright 8-bit RGB, as a viewer would show it on white."""
    with Image.open(path) as stored:
        scale = min(1, (MOST_PIXELS / (stored.width * stored.height)) ** 0.5)
        stored.draft("RGB", (max(1, round(stored.width * scale)), max(1, round(stored.height * scale))))
        image = ImageOps.exif_transpose(stored)
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion clips deep greys to 255 instead of scaling them.
        levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        white = 65535 if image.mode.startswith("I;16") else levels.max() or 1
        image = Image.fromarray(np.rint(levels / white * 255).astype(np.uint8))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    if scale < 1:
        scale = (MOST_PIXELS / (image.width * image.height)) ** 0.5
        image = image.resize((max(1, int(image.width * scale)), max(1, int(image.height * scale))))
        print(f"Scaled down to {MOST_PIXELS:,} pixels, so that the plain NumPy run fits in memory.")
    return np.asarray(image)


def first_centres(pixels, colours):
    """Distinct colours of the picture: fewer than asked for, if it has no more."""
    sample = np.random.default_rng(0).permutation(pixels)
    _, firsts = np.unique(sample @ np.float32([65536, 256, 1]), return_index=True)
    return sample[np.sort(firsts)[:colours]]


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def parse_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="a photograph (default: scikit-learn's china.jpg)")
    parser.add_argument("--colours", type=int, default=16, help="from 1 to 256 (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=20, help="of k-means (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder to write to (default: %(default)s)")
    options = parser.parse_args(arguments)
    if not 1 <= options.colours <= 256 or options.steps < 0:
        parser.error("--colours must be from 1 to 256, and --steps at least 0")
    return options


def main(arguments=None):
    options = parse_options(arguments)
    path = options.image or Path(importlib.util.find_spec("sklearn").origin).parent / "datasets/images/china.jpg"
    try:
        photograph = read_photograph(path.expanduser())
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        sys.exit(f"Cannot read {path} as a picture: {getattr(error, 'strerror', None) or error}")
    height, width, _ = photograph.shape
    pixels = photograph.reshape(-1, 3).astype(np.float32)
    start = first_centres(pixels, options.colours)
    print(f"Photograph: {options.image or CREDIT}")
    print(f"{width} x {height} pixels, {len(start)} colours, {options.steps} steps\n")

    (plain_centres, plain_labels), plain_time = timed(kmeans, pixels, start, options.steps)
    (centres, labels), fused_time = timed(ten.fuse(kmeans), pixels, start, options.steps)

    # A sum may be reordered, so a pixel halfway between two centres may go either way.
    agreement, drift = np.mean(labels == plain_labels), np.abs(centres - plain_centres).max()
    if not (agreement >= 0.999 and drift <= 0.5):
        sys.exit(f"The runs disagree: {agreement:.3%} of pixels match, and centres differ by up to {drift:.3g}.")
    print(f"NumPy     {plain_time:7.3f} s")
    print(f"ten.fuse  {fused_time:7.3f} s, compilation included: {plain_time / fused_time:.1f} times NumPy's speed")
    print(f"The runs agree: {agreement:.3%} of pixels match, and centres differ by at most {drift:.3g} in 255.\n")

    print("The plan for assigning pixels to centres:")
    print(ten.explain(assign(ten.asarray(pixels), ten.asarray(centres))))

    picture = Image.fromarray(labels.reshape(height, width).astype(np.uint8))
    picture.putpalette(np.rint(centres).astype(np.uint8).tobytes())
    target = options.out / f"{path.stem}-{len(centres)}-colours.png"
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        picture.save(target)
    except OSError as error:
        sys.exit(f"Cannot write {target}: {error.strerror}")
    print(f"\nWrote {target}")


if __name__ == "__main__":
    main()
