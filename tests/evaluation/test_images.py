import io
import math

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

from ckptd.errors import EvaluatorError
from ckptd.evaluation.images import png_of


def decoded(value):
    return np.asarray(Image.open(io.BytesIO(png_of("x", value))))


def test_pixels_survive_in_either_channel_order():
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), dtype=np.uint8)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    for value in (pixels, tensor, tensor / 255, png_of("x", pixels)):
        assert np.array_equal(decoded(value), pixels)
    assert np.array_equal(decoded(pixels[::-1]), pixels[::-1])
    assert np.array_equal(decoded(Image.fromarray(pixels))[..., :3], pixels)


@pytest.mark.parametrize(
    ("values", "shades"),
    [
        ([0.0, 0.2], [0, 51]),
        ([-1.0, 0.0], [0, 128]),
        ([-80.0, -40.0, 0.0], [0, 128, 255]),
        ([math.nan, -math.inf, math.inf, 1.0], [0, 0, 255, 255]),
        ([5.0, 5.0], [0, 0]),
        ([False, True], [0, 255]),
    ],
)
def test_values_are_scaled_to_shades(values, shades):
    assert decoded(torch.tensor([values])).tolist() == [shades]


@pytest.mark.parametrize(
    ("value", "shape"),
    [
        (torch.ones(5, 3, 8, 6, dtype=torch.bfloat16), (18, 22, 3)),
        (torch.ones(4, 8, 6), (18, 14)),
        (np.ones((2, 8, 6, 4)), (8, 14, 4)),
        ([torch.ones(3, 8, 6)] * 2, (8, 14, 3)),
        (torch.ones(1000, 1, 8, 8), (78, 78)),
    ],
)
def test_a_batch_becomes_a_grid(value, shape):
    assert decoded(value).shape == shape


def test_a_grid_is_filled_row_by_row():
    images = torch.tensor([1, 2, 3], dtype=torch.uint8).view(3, 1, 1, 1)
    assert decoded(images)[::3, ::3].tolist() == [[1, 2], [3, 0]]


def test_a_figure_is_drawn():
    figure = Figure(figsize=(2, 1), dpi=50, facecolor="red")
    assert decoded(figure).shape == (50, 100, 4)
    assert decoded(figure)[0, 0].tolist() == [255, 0, 0, 255]


@pytest.mark.parametrize(
    "value", ["text", b"jpeg", [], torch.ones(0, 3, 4, 4), torch.ones(2, 7, 7, 7)]
)
def test_other_things_are_refused_by_name(value):
    with pytest.raises(EvaluatorError, match="x is not an image"):
        png_of("x", value)
