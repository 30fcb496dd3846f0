"""`ops.image`, through which torchvision reads and writes images."""

import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

import rushlight as torch

io = torch.ops.image
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)


def file_of(image, format, **options):
    image.save(file := BytesIO(), format, **options)
    return torch.tensor(list(file.getvalue()), dtype=torch.uint8)


def pixels_of(planes):
    return planes.movedim(-3, -1).numpy()


def test_files_round_trip(tmp_path):
    planes = torch.from_numpy(PIXELS[..., :3]).permute(2, 0, 1)
    io.write_file(str(tmp_path / "a.png"), io.encode_png(planes, 6))
    assert torch.equal(io.decode_image(io.read_file(str(tmp_path / "a.png")), 0), planes)
    expected = np.array(Image.open(BytesIO(bytes(io.encode_jpeg(planes, 90).tolist()))))
    assert np.array_equal(pixels_of(io.decode_jpeg(io.encode_jpeg(planes, 90), 3)), expected)


@pytest.mark.parametrize("stored", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_png_modes(stored):
    image = Image.fromarray(PIXELS).convert(stored)
    for mode, name in enumerate(["L", "LA", "RGB", "RGBA"], 1):
        found = pixels_of(io.decode_png(file_of(image, "PNG"), mode)).astype(int)
        expected = np.atleast_3d(image.convert("RGBA").convert(name))
        assert found.shape == expected.shape and abs(found - expected).max() <= (mode < 3)


def test_16_bit_colours_keep_both_bytes():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    pixels = (PIXELS[..., :3].astype(int) * 251).astype(">u2")
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    parts = b"IHDR" + struct.pack(">IIBBBBB", 7, 5, 16, 2, 0, 0, 0), b"IDAT" + rows, b"IEND"
    data = torch.tensor(list(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))), dtype=torch.uint8)
    assert np.array_equal(pixels_of(io.decode_png(data, 0)), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation):
    from PIL import ImageOps

    exif = Image.Exif()
    exif[0x0112] = orientation
    data = file_of(Image.fromarray(PIXELS), "PNG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(BytesIO(bytes(data.tolist()))))
    assert np.array_equal(pixels_of(io.decode_image(data, 0, True)), expected)
    assert np.array_equal(pixels_of(io.decode_image(data, 0, False)), PIXELS)


def test_gif_and_webp():
    frames = [Image.new("RGB", (7, 5), colour) for colour in ("red", "blue")]
    data = file_of(frames[0], "GIF", save_all=True, append_images=frames[1:])
    assert np.array_equal(pixels_of(io.decode_gif(data)), np.stack(frames))
    data = file_of(Image.fromarray(PIXELS), "WEBP", lossless=True, exact=True)
    assert np.array_equal(pixels_of(io.decode_webp(data, 0)), PIXELS)


def test_bad_files_raise(tmp_path):
    data = file_of(Image.fromarray(PIXELS), "PNG")
    for bad in (data[:60], data[1:], data[:0], data.float(), data[None]):
        with pytest.raises(RuntimeError):
            io.decode_image(bad, 0)
    with pytest.raises(RuntimeError, match="JPEG"):
        io.decode_jpeg(data, 0)
    with pytest.raises(RuntimeError, match="No such file"):
        io.read_file(str(tmp_path / "absent"))
