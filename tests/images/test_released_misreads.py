import io

import pytest
from PIL import Image

from seqloader.images import PixelSettings
from seqloader.images.released import may_have_been_misread


def head(file_format):
    file = io.BytesIO()
    Image.new("RGB", (64, 8)).save(file, file_format)
    return file.getvalue()[:4096]


@pytest.mark.parametrize("file_format", ["TIFF", "PPM", "JPEG2000", "BMP", "GIF", "TGA"])
def test_formats_that_were_misread_are_doubted(file_format):
    assert may_have_been_misread(head(file_format), PixelSettings("rgb"))


@pytest.mark.parametrize("file_format", ["PNG", "JPEG"])
def test_common_formats_are_doubted_only_where_area_grew_one_side(file_format):
    assert not may_have_been_misread(head(file_format), PixelSettings("rgb", (16, 16)))
    assert not may_have_been_misread(head(file_format), PixelSettings("rgb", (4, 4), resize="area"))
    assert may_have_been_misread(head(file_format), PixelSettings("rgb", (16, 16), resize="area"))
