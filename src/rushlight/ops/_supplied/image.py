"""`ops.image`: torchvision's reading and writing of image files, done by Pillow."""

from __future__ import annotations

import os
from io import BytesIO
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.lazy import np
from rushlight.ops._supplied import supply

UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = range(5)  # torchvision's ImageReadMode
_ORIENTATION = 0x0112  # an EXIF tag
_PNG_DEPTH, _PNG_COLOUR_TYPE = 24, 25  # places in the file's header
_LUMA = (9794, 19234, 3740)  # red's, green's and blue's shares of grey, out of 2**15

_DECODING = "Tensor data, int mode, bool apply_exif_orientation=False"
supply(
    "image",
    "ops._supplied.image",
    "read_file(str filename) -> Tensor",
    "write_file(str filename, Tensor data) -> ()",
    f"decode_image({_DECODING}) -> Tensor",
    f"decode_jpeg({_DECODING}) -> Tensor",
    f"decode_png({_DECODING}) -> Tensor",
    "decode_gif(Tensor encoded_data) -> Tensor",
    "decode_webp(Tensor encoded_data, int mode) -> Tensor",
    "encode_jpeg(Tensor data, int quality) -> Tensor",
    "encode_png(Tensor data, int compression_level) -> Tensor",
    "decode_jpegs_cuda(Tensor[] encoded_images, int mode, Device device) -> Tensor[]",
    "encode_jpegs_cuda(Tensor[] decoded_images, int quality) -> Tensor[]",
)


def read_file(filename: str) -> Tensor:
    try:
        data = np.fromfile(filename, np.uint8)
    except OSError as error:
        raise RuntimeError(str(error)) from error
    if not data.size:
        raise RuntimeError(f"read_file: {os.fspath(filename)!r} is empty")
    return rushlight.from_numpy(data)


def write_file(filename: str, data: Tensor) -> None:
    content = _bytes_of(data)
    try:
        with open(filename, "wb") as file:
            file.write(content)
    except OSError as error:
        raise RuntimeError(str(error)) from error


def _bytes_of(data: Tensor) -> bytes:
    if data.dtype is not rushlight.uint8 or data.ndim != 1 or not data.is_cpu:
        raise RuntimeError(
            f"expected a file as one dimension of uint8 on the CPU, not {data._spec}"
        )
    return data.numpy().tobytes()


def _decoded(data: Tensor, formats: list[str], mode: int, turned: bool = False) -> Tensor:
    from PIL import Image

    content = _bytes_of(data)
    if mode not in range(5):
        raise RuntimeError(f"{mode} is not an ImageReadMode")
    try:
        image = Image.open(BytesIO(content), formats=formats)
        pixels = _READERS[image.format or ""](image, content, mode)
        orientation = image.getexif().get(_ORIENTATION, 1) if turned else 1
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise RuntimeError(f"can't decode the data as {' or '.join(formats)}: {error}") from error
    planes = rushlight.from_numpy(np.atleast_3d(pixels)).movedim(-1, -3)
    return _upright(planes, orientation) if image.format in ("JPEG", "MPO", "PNG") else planes


def _upright(planes: Tensor, orientation: int) -> Tensor:
    if orientation in (5, 6, 7, 8):
        planes = planes.mT
    flips = {2: [-1], 3: [-2, -1], 4: [-2], 6: [-1], 7: [-2, -1], 8: [-2]}.get(orientation)
    return planes.flip(flips) if flips else planes


def _jpeg_pixels(image: Any, content: bytes, mode: int) -> Any:
    if mode in (GRAY_ALPHA, RGB_ALPHA):
        raise RuntimeError("a JPEG image can't be read in a mode with an alpha channel")
    if mode == UNCHANGED:  # Pillow inverts the inks that a file holds
        return 255 - np.array(image) if image.mode == "CMYK" else np.array(image)
    wanted = "L" if mode == GRAY else "RGB"
    image.draft(wanted, None)  # grey is the file's own luminance
    return np.array(image if image.mode == wanted else image.convert(wanted))


def _deep_colours(content: bytes) -> Any:
    """Pillow keeps one byte of a 16-bit colour, so the file is read once for each."""
    from PIL import Image

    halves = []
    for order in "BL":
        image = Image.open(BytesIO(content))
        image.tile = [tile._replace(args=f"{image.mode};16{order}") for tile in image.tile]
        halves.append(np.array(image).astype(np.uint16))
    return halves[0] << 8 | halves[1]


def _png_pixels(image: Any, content: bytes, mode: int) -> Any:
    is_deep = content[_PNG_DEPTH] == 16
    if is_deep and content[_PNG_COLOUR_TYPE] == 4:
        raise NotImplementedError("Pillow can't read a PNG image of 16-bit grey with alpha")
    if is_deep:
        pixels = _deep_colours(content) if "RGB" in image.mode else np.array(image, np.uint16)
    elif image.mode == "P" and mode != UNCHANGED:
        pixels = np.array(image.convert("RGBA"))
    else:
        pixels = np.array(image.convert("L") if image.mode == "1" else image)
    return pixels if mode == UNCHANGED else _in_mode(np.atleast_3d(pixels), mode)


def _in_mode(pixels: Any, mode: int) -> Any:
    """Grey or RGB pixels, perhaps with alpha, as the mode has them."""
    count = 3 if pixels.shape[2] > 2 else 1
    colours, alpha = pixels[..., :count], pixels[..., count:]
    if mode in (GRAY, GRAY_ALPHA) and count == 3:
        rounding = 1 << 14 if pixels.itemsize == 2 else 0  # libpng truncates 8-bit greys
        colours = ((colours @ np.array(_LUMA)[:, None] + rounding) >> 15).astype(pixels.dtype)
    elif mode in (RGB, RGB_ALPHA) and count == 1:
        colours = colours.repeat(3, 2)
    if mode in (GRAY, RGB):
        return np.ascontiguousarray(colours)
    if not alpha.size:
        alpha = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([colours, alpha], 2)


def _gif_pixels(image: Any, content: bytes, mode: int) -> Any:
    from PIL import ImageSequence

    frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]
    return np.stack(frames) if len(frames) > 1 else frames[0]


def _webp_pixels(image: Any, content: bytes, mode: int) -> Any:
    if image.is_animated:
        raise RuntimeError("an animated WebP image can't be decoded")
    return np.array(image.convert({RGB: "RGB", RGB_ALPHA: "RGBA"}.get(mode, image.mode)))


_READERS = {
    "JPEG": _jpeg_pixels,
    "MPO": _jpeg_pixels,  # a JPEG file that more pictures follow
    "PNG": _png_pixels,
    "GIF": _gif_pixels,
    "WEBP": _webp_pixels,
}


def decode_image(data: Tensor, mode: int, apply_exif_orientation: bool) -> Tensor:
    return _decoded(data, ["JPEG", "PNG", "GIF", "WEBP"], mode, apply_exif_orientation)


def decode_jpeg(data: Tensor, mode: int, apply_exif_orientation: bool) -> Tensor:
    return _decoded(data, ["JPEG"], mode, apply_exif_orientation)


def decode_png(data: Tensor, mode: int, apply_exif_orientation: bool) -> Tensor:
    return _decoded(data, ["PNG"], mode, apply_exif_orientation)


def decode_gif(data: Tensor) -> Tensor:
    return _decoded(data, ["GIF"], RGB)


def decode_webp(data: Tensor, mode: int) -> Tensor:
    return _decoded(data, ["WEBP"], mode)


def _encoded(planes: Tensor, format: str, **options: int) -> Tensor:
    from PIL import Image

    is_image = planes.ndim == 3 and len(planes) in (1, 3) and planes.numel()
    if not (is_image and planes.dtype is rushlight.uint8 and planes.is_cpu):
        raise RuntimeError(f"expected 1 or 3 planes of uint8 on the CPU, but got {planes._spec}")
    file = BytesIO()
    pixels = planes.permute(1, 2, 0).squeeze(2).contiguous()
    Image.fromarray(pixels.numpy()).save(file, format, **options)
    return rushlight.from_numpy(np.array(file.getbuffer()))


def encode_jpeg(planes: Tensor, quality: int) -> Tensor:
    return _encoded(planes, "JPEG", quality=quality)


def encode_png(planes: Tensor, compression_level: int) -> Tensor:
    if compression_level not in range(10):
        raise RuntimeError(f"compression_level must be from 0 to 9, but is {compression_level}")
    return _encoded(planes, "PNG", compress_level=compression_level)


def decode_jpegs_cuda(files: list[Tensor], mode: int, device: Any) -> list[Tensor]:
    return [decode_jpeg(data, mode, False).contiguous().to(device) for data in files]


def encode_jpegs_cuda(images: list[Tensor], quality: int) -> list[Tensor]:
    return [encode_jpeg(planes.cpu(), quality).to(planes.device) for planes in images]
