"""Real images for tests."""

import io

from PIL import Image


def picture_bytes(width, height, kind="png", mode="RGB", colour="red", **options):
    file = io.BytesIO()
    Image.new(mode, (width, height), colour).save(file, kind, **options)
    return file.getvalue()
