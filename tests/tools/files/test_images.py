"""Images are made to fit as they enter a thread."""

import io
import random

import pytest
from PIL import Image

from deep_worker.tools.base import ToolError
from deep_worker.tools.files import images
from deep_worker.tools.files.images import fit_image
from tests.fakes.model_server import Say
from tests.pictures import picture_bytes


def fitted(data, kind="png"):
    result = fit_image(data, f"image/{kind}", "it")
    image = Image.open(io.BytesIO(result.data))
    assert image.get_format_mimetype() == result.media_type
    return image


async def test_the_21st_wide_image_is_seen_with_all_the_others(rig, world, model):
    (world.workspace / "wide.png").write_bytes(picture_bytes(2400, 6))
    calls = [("read_file", {"file_path": "wide.png", "limit": number}) for number in range(1, 22)]
    world.write_config(apiKeys={"anthropic": "sk-made-up-for-tests"})
    model.queue(Say(calls=calls), "Seen.")
    await rig.start(provider="anthropic", model="claude-opus-5-6", base_url=model.url)
    await rig.turn("Look.")
    assert not model.refused and model.requests[-1].raw.count(b'"type":"image"') == 21
    assert "2000x5, scaled down from 2400x6" in model.requests[-1].last_text


@pytest.mark.parametrize(
    ("kind", "mode"), [("png", "1"), ("png", "LA"), ("gif", "P"), ("jpeg", "CMYK"), ("webp", "RGBA")]
)
def test_each_kind_is_scaled(kind, mode):
    assert fitted(picture_bytes(1, 9000, kind, mode), kind).size == (1, 2000)


def test_sixteen_bit_grey_keeps_its_shade():
    assert fitted(picture_bytes(4000, 2, mode="I;16", colour=0x8000)).getpixel((0, 0)) == (128, 128, 128)


def test_a_rotated_photo_stays_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert fitted(picture_bytes(4000, 20, "jpeg", exif=exif), "jpeg").size == (10, 2000)


def test_a_heavy_image_is_compressed(monkeypatch):
    monkeypatch.setattr(images, "MAX_BYTES", 20_000)
    Image.frombytes("RGB", (100, 100), random.Random(0).randbytes(30_000)).save(file := io.BytesIO(), "png")
    assert len(fit_image(file.getvalue(), "image/png", "it").data) <= 20_000


def test_a_truncated_image_is_refused():
    with pytest.raises(ToolError, match="damaged"):
        fitted(picture_bytes(300, 300)[:200])


@pytest.mark.parametrize(("limit", "cause"), [("MAX_SOURCE_PIXELS", "pixels"), ("MAX_SOURCE_BYTES", "bytes")])
def test_one_too_large_to_decode_is_refused(monkeypatch, limit, cause):
    monkeypatch.setattr(images, limit, 50)
    with pytest.raises(ToolError, match=cause):
        fitted(picture_bytes(10, 10))
