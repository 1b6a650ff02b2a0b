"""Make more calibration images from a few.

An image's positions are so alike that a few hundred images show a late layer little of what it
will meet. The original model gives the targets, so a variation needs to keep no label.
"""

from __future__ import annotations

import numpy as np

from gtnly import backend, tree
from gtnly.compression.host import Batch, Host

#: The shortest side of an image, and the least share of a side that a crop keeps.
_SIDE, _CROP = 32, 0.5


def colour_axis(host: Host, batch: Batch) -> int | None:
    """Return the axis of the colours, if a batch is one array of images for a convolution."""
    arrays = [x for _, x in tree.leaves(batch) if backend.find(x)]
    layers = (use.template for w in host.weights for use in w.uses if use.is_conv)
    first = next((x for x in layers if len(x.kernel_size) == 2 and x.in_channels == 3), None)
    if first is None or len(arrays) != 1 or arrays[0].ndim != 4:
        return None
    axis, sides = 1 if first.channels_first else 3, list(arrays[0].shape[1:])
    return axis if sides.pop(axis - 1) == 3 and min(sides) >= _SIDE else None


def varied(batch: Batch, other: Batch, axis: int, rng: np.random.Generator) -> Batch:
    """Crop and mirror a batch's images at random, and blend half of them with another's."""
    images, others = (next(x for _, x in tree.leaves(b) if backend.find(x)) for b in (batch, other))
    result = np.empty_like(images)
    for n, image in enumerate(np.moveaxis(images, axis, 1)):
        size, new = image.shape[1:], _cropped(image, image.shape[1:], rng)
        if rng.random() < 0.5:
            second = np.moveaxis(others, axis, 1)[rng.integers(len(others))]
            new = (new + _cropped(second, size, rng)) / 2
        np.moveaxis(result, axis, 1)[n] = new
    changed: Batch = tree.map_leaves(lambda x: result if backend.find(x) else x, batch)
    return changed


def _cropped(image: np.ndarray, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return a random part of an image (colour, height, width), interpolated to a size."""
    share, image = rng.uniform(_CROP, 1), image.astype("float32")
    for axis, length in enumerate(size, 1):
        places = (rng.uniform(0, 1 - share) + np.linspace(0, share, length)) * (
            image.shape[axis] - 1
        )
        below = np.minimum(places.astype(int), image.shape[axis] - 2)
        part = np.expand_dims((places - below).astype("float32"), tuple(range(1, 3 - axis)))
        image = image.take(below, axis) * (1 - part) + image.take(below + 1, axis) * part
    return image[..., :: rng.choice((-1, 1))]
