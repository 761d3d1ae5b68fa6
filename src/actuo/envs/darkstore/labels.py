"""Draws what is printed on products and totes."""

from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from actuo.data.image_text import read_picture
from actuo.envs.darkstore.catalogue import Colour, Product

WIDTH, HEIGHT = 192, 128
# Matplotlib ships these, so a label is the same on every system.
_FONTS = ("DejaVuSans-Bold.ttf", "DejaVuSerif-Bold.ttf", "DejaVuSansMono-Bold.ttf")
_BAND = (5, 54, WIDTH - 6, 106)  # Behind the product's word.
_WHITE, _BLACK = (250, 250, 245), (20, 20, 25)


@lru_cache(maxsize=256)
def draw_label(product: Product) -> np.ndarray:
    """uint8 [HEIGHT, WIDTH, 3]: the brand, the word on a band, and a strip of pattern."""
    if product.picture is not None:
        return _fit_picture(product.picture, product.tint)
    image = Image.new("RGB", (WIDTH, HEIGHT), product.tint)
    pen = ImageDraw.Draw(image)
    _draw_pattern(pen, product.pattern, product.accent)
    is_light = np.dot(product.tint, (0.3, 0.59, 0.11)) > 140
    _write(pen, product.brand, product.font, 28, 38, _BLACK if is_light else _WHITE)
    paper, ink = (_WHITE, _BLACK) if product.dark_text else (_BLACK, _WHITE)
    pen.rounded_rectangle(_BAND, 8, paper)
    _write(pen, product.word.upper(), product.font, (_BAND[1] + _BAND[3]) // 2, 44, ink)
    return np.asarray(image)


@cache
def draw_sign(letter: str, ground: Colour) -> np.ndarray:
    image = Image.new("RGB", (64, 96), ground)
    ImageDraw.Draw(image).text((32, 48), letter, (140, 145, 155), _font(0, 40), anchor="mm")
    return np.asarray(image)


def _fit_picture(path: Path, ground: Colour) -> np.ndarray:
    """A product lies on its side, so an upright picture is laid down with it."""
    image = Image.fromarray(read_picture(path, WIDTH))
    if image.height > image.width:
        image = image.transpose(Image.Transpose.ROTATE_270)
    return np.asarray(ImageOps.pad(image, (WIDTH, HEIGHT), color=ground))


def _write(pen: ImageDraw.ImageDraw, text: str, font: int, middle: int, size: int, ink: Colour) -> None:
    """One centred line, smaller than `size` where it would not fit."""
    fitting = min(size, int(size * (WIDTH - 20) / _font(font, size).getlength(text)))
    pen.text((WIDTH / 2, middle), text, ink, _font(font, fitting), anchor="mm")


@cache
def _font(number: int, size: int) -> ImageFont.FreeTypeFont:
    matplotlib = find_spec("matplotlib")  # Importing it would take longer than an episode.
    assert matplotlib
    assert matplotlib.origin
    path = Path(matplotlib.origin).parent / "mpl-data/fonts/ttf" / _FONTS[number]
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def _draw_pattern(pen: ImageDraw.ImageDraw, pattern: str, ink: Colour) -> None:
    top, bottom = _BAND[3] + 5, HEIGHT - 4
    middle = (top + bottom) // 2
    for left in range(0, WIDTH, 24):
        match pattern:
            case "stripes":
                pen.line((left + 4, bottom, left + 18, top), ink, 6)
            case "dots":
                pen.ellipse((left + 5, top, left + 5 + bottom - top, bottom), ink)
            case "chevrons":
                pen.line((left, bottom, left + 12, top, left + 24, bottom), ink, 4)
            case "checks":
                pen.rectangle((left, top, left + 11, middle), ink)
                pen.rectangle((left + 12, middle, left + 23, bottom), ink)
            case "waves":
                pen.arc((left, top, left + 24, 2 * bottom - top), 180, 360, ink, 4)
