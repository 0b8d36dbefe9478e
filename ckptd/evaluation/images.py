"""From an image, a batch of images or a figure to a PNG, with nothing but torch."""

import io
import math
import struct
import sys
import zlib
from typing import Any

import torch
from torch.nn import functional

from ckptd.errors import EvaluatorError
from ckptd.evaluation.scores import description

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GRID_LIMIT = 64
GRID_GAP = 2
_COLOUR_TYPE = {1: 0, 3: 2, 4: 6}


def png_of(name: str, value: Any) -> bytes:
    if isinstance(value, bytes) and value.startswith(SIGNATURE):
        return value
    file = io.BytesIO()
    if hasattr(value, "savefig"):
        value.savefig(file, format="png")
    elif hasattr(value, "getpixel"):
        value.convert("RGBA").save(file, format="png")
    else:
        try:
            return _encode(_grid(_as_bytes(_as_batch(_as_tensor(value)))))
        except (TypeError, ValueError, RuntimeError):
            problem = "is not an image, a batch of images or a figure"
            raise EvaluatorError(f"{name} {problem}: it is {description(value)}") from None
    return file.getvalue()


def close_figures() -> None:
    """pyplot keeps every figure, and this process makes some for each checkpoint."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, list | tuple):
        return torch.cat([_as_batch(_as_tensor(image)) for image in value])
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if hasattr(value, "__array_interface__"):
        return torch.as_tensor(value.copy())  # A flipped array has strides that torch refuses.
    raise TypeError


def _as_batch(pixels: torch.Tensor) -> torch.Tensor:
    """As (image, channel, row, column), from channels first, channels last or no channels."""
    if pixels.ndim == 2:
        pixels = pixels[None, None]
    elif pixels.ndim == 3:
        is_one_image = pixels.shape[0] in (1, 3) or pixels.shape[2] in _COLOUR_TYPE
        pixels = pixels[None] if is_one_image else pixels[:, None]
    if pixels.ndim != 4 or not pixels.numel():
        raise ValueError
    if pixels.shape[1] not in _COLOUR_TYPE:
        pixels = pixels.permute(0, 3, 1, 2)
    if pixels.shape[1] not in _COLOUR_TYPE:
        raise ValueError
    return pixels[:GRID_LIMIT]


def _as_bytes(pixels: torch.Tensor) -> torch.Tensor:
    """Values in [0, 1] or [-1, 1] keep that scale; others are stretched from black to white."""
    if pixels.dtype == torch.uint8:
        return pixels
    if pixels.is_complex():
        raise TypeError
    pixels = pixels.double()
    finite = pixels[pixels.isfinite()]
    low, high = (finite.min().item(), finite.max().item()) if finite.numel() else (0.0, 1.0)
    if low >= -1 and high <= 1:
        low, high = (0.0 if low >= 0 else -1.0), 1.0
    scaled = (pixels - low) / (high - low or 1)
    return scaled.nan_to_num(0).clamp(0, 1).mul(255).round().to(torch.uint8)


def _grid(images: torch.Tensor) -> torch.Tensor:
    """One (row, column, channel) picture of all the images, as square as it can be."""
    count, channels = images.shape[:2]
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    cells = functional.pad(images, (0, GRID_GAP, 0, GRID_GAP, 0, 0, 0, rows * columns - count))
    height, width = cells.shape[2:]
    sheet = cells.reshape(rows, columns, channels, height, width).permute(0, 3, 1, 4, 2)
    return sheet.reshape(rows * height, columns * width, channels)[:-GRID_GAP, :-GRID_GAP]


def _encode(picture: torch.Tensor) -> bytes:
    height, width, channels = picture.shape
    scanlines = bytearray(height * (1 + width * channels))  # Each begins with filter type 0.
    rows = torch.frombuffer(scanlines, dtype=torch.uint8).view(height, -1)
    rows[:, 1:] = picture.reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPE[channels], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(scanlines), b"IEND")
    return SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
