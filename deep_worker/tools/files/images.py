"""Images are made to fit every model API as they enter a thread, so that its history never has to change."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, NamedTuple

from deep_worker.tools.base import ToolError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SOURCE_BYTES = 50_000_000
MAX_SOURCE_PIXELS = 80_000_000  # decoding takes up to four bytes for each
MAX_SIDE = 2000  # Anthropic's limit for every image of a request that holds more than 20
MAX_BYTES = 3_750_000  # 5 MB as base64, the lowest limit among the APIs


class Fitted(NamedTuple):
    data: bytes
    media_type: str
    about: str  # the size in pixels, and the original's if that differs


def fit_image(data: bytes, media_type: str, shown: str) -> Fitted:
    """Return the image as it is if it fits, or else a smaller copy. Raises ToolError. This blocks."""
    from PIL import Image, ImageOps

    if len(data) > MAX_SOURCE_BYTES:
        raise ToolError(f"{shown} is over the {MAX_SOURCE_BYTES:,} bytes allowed. Read a smaller copy.")
    too_large = ToolError(f"{shown} has over {MAX_SOURCE_PIXELS:,} pixels. Read a smaller copy.")
    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            if image.width * image.height > MAX_SOURCE_PIXELS:
                raise too_large
            image.load()  # an API would refuse a truncated file at every later step
            if max(image.size) <= MAX_SIDE and len(data) <= MAX_BYTES:
                return Fitted(data, media_type, f"{image.width}x{image.height}")
            ImageOps.exif_transpose(image, in_place=True)  # the copy loses the tag that says which side is up
            return _smaller(image, lossless=media_type != "image/jpeg")
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise ToolError(f"{shown} starts like {media_type}, but is damaged.") from None


def _smaller(original: Image, lossless: bool) -> Fitted:
    from PIL import Image

    image = original
    if image.mode == "I;16":  # a plain conversion would clip it to white
        image = image.point(lambda level: level / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    about = f"{image.width}x{image.height}"
    if image.size != original.size:
        about += f", scaled down from {original.width}x{original.height}"
    if lossless and len(data := _saved(image, "PNG")) <= MAX_BYTES:  # text in a screenshot stays sharp
        return Fitted(data, "image/png", about)
    opaque = Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image if image.mode == "RGBA" else None)
    if len(data := _saved(opaque, "JPEG", quality=85)) > MAX_BYTES:
        data = _saved(opaque, "JPEG", quality=50)  # at which even pure noise fits
    return Fitted(data, "image/jpeg", about)


def _saved(image: Image, kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
