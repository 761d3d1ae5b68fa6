"""A user's own products: pictures of their fronts, and a CSV file with a row for each."""

import csv
import logging
import random
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from actuo.data.image_text import FittedPicture
from actuo.data.stored import reading
from actuo.envs.darkstore.catalogue import COLOURS, SHAPES, Product, draw_product
from actuo.errors import ActuoError

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 8 << 20
MAX_NAME_BYTES = 80  # An order of four still fits a prompt.
_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_DELIMITERS = ",;\t|"
_HEADINGS = {
    "name": ("name", "product", "product name", "title"),
    "picture": ("picture", "image", "photo", "file", "file name", "filename"),
    "brand": ("brand",),
    "shape": ("shape",),
    "colour": ("colour", "color"),
}


def read_products(source: str | Path) -> tuple[Product, ...]:
    """Size, mass and friction are drawn from the name, among those that the shape has in the catalogue."""
    path = _find_table(Path(source).expanduser())
    products: dict[str, tuple[int, Product]] = {}
    pictures = _Pictures(path.parent)
    for line, row in _rows(path):
        try:
            product = _product(row, pictures)
            first, earlier = products.setdefault(product.name.casefold(), (line, product))
            if earlier != product:
                raise ActuoError(f"line {first} is called {product.name!r} too. Give each its own name.")
        except ActuoError as error:
            raise ActuoError(f"{path}, line {line}: {error}") from None
    if not products:
        raise ActuoError(f"{path} lists no products. Add a row for each, below the headings.")
    return tuple(product for _, product in products.values())


def _find_table(source: Path) -> Path:
    with reading(source):
        if source.is_file():
            return source
        if not source.is_dir():
            raise ActuoError(f"--products: there is no {source}. Give a folder of pictures with a CSV file.")
        tables = [p for p in source.iterdir() if p.suffix.lower() == ".csv" and not p.name.startswith(".")]
    if len(tables) != 1:
        raise ActuoError(f"{source} holds {len(tables)} CSV files. Give --products the path of one.")
    return tables[0]


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the headings, by line. The delimiter is whichever one makes the headings appear."""
    with reading(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ActuoError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")
        try:
            with path.open(encoding="utf-8-sig") as file:
                lines = file.readlines()
        except UnicodeDecodeError:
            raise ActuoError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    start, delimiter, headings = _find_headings(path, lines)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            line, cells = start + 1 + reader.line_num, list(map(_plain, cells))
            if any(cells[len(headings) :]):
                raise ActuoError(
                    f"{path}, line {line}: it has more cells than there are headings. "
                    f"Put quotes round text that holds {delimiter!r}."
                )
            if any(cells) and list(map(_meaning, cells)) != headings:
                yield line, dict(zip(headings, cells, strict=False))
    except csv.Error as error:
        raise ActuoError(f"{path}, line {start + 1 + reader.line_num}: {error}. Check its quotes.") from None


def _find_headings(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:100]):  # A title may stand above them.
        for delimiter in _DELIMITERS:
            headings = [_meaning(cell) for cell in line.split(delimiter)]
            if "name" in headings and "picture" in headings:
                if twice := [name for name in _HEADINGS if headings.count(name) > 1]:
                    raise ActuoError(f"{path} has two columns that could be the {twice[0]}. Rename one.")
                return number, delimiter, headings
    raise ActuoError(f"{path} needs a row of headings with `name` and `picture`, saved as CSV UTF-8.")


def _meaning(heading: str) -> str:
    words = " ".join(re.findall(r"[^\W_]+", _plain(heading).casefold()))
    return next((name for name, spellings in _HEADINGS.items() if words in spellings), "")


def _plain(cell: str) -> str:
    """Without the invisible characters and odd spaces that pasting leaves."""
    visible = "".join(letter for letter in cell if unicodedata.category(letter) != "Cf")
    return " ".join(unicodedata.normalize("NFC", visible).split())


class _Pictures:
    """Finds a file as Windows and macOS would: whatever its case, and with its ending hidden."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, written: str) -> Path:
        path = self._folder / written.replace("\\", "/")
        with reading(path):
            if path.is_file():
                return path
            matches = self._listing(path.parent).get(path.name.casefold(), [])
        if len(matches) != 1:
            problem = "several pictures match" if matches else "there is no picture"
            raise ActuoError(f"{problem} {written!r:.200}. Give its whole path from {self._folder}.")
        return matches[0]

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for path in folder.iterdir() if folder.is_dir() else ():
                for name in (path.name, path.stem) if path.suffix.lower() in _PICTURE_SUFFIXES else ():
                    listing.setdefault(_plain(name).casefold(), []).append(path)
        return self._listings[folder]


def _product(row: Mapping[str, str], pictures: _Pictures) -> Product:
    name, picture, brand, shape, colour = (row.get(heading, "") for heading in _HEADINGS)
    if not name or not picture:
        raise ActuoError(f"it has no {'picture' if name else 'name'}. Fill that in, or delete the row.")
    if name.casefold().startswith(f"{brand.casefold()} "):  # The name may repeat the brand.
        name = name[len(brand) + 1 :]
    whole = f"{brand} {name}".strip()
    if len(whole.encode()) > MAX_NAME_BYTES:
        raise ActuoError(f"the name {whole:.40}... is over {MAX_NAME_BYTES} bytes long. Shorten it.")
    path = pictures.find(picture)
    shape, colour = shape.casefold() or "box", colour.casefold() or _main_colour(path)
    for heading, value, choices in (("shape", shape, SHAPES), ("colour", colour, COLOURS)):
        if value not in choices:
            raise ActuoError(f"the {heading} {value!r:.40} is not one of {', '.join(choices)}, or empty.")
    return replace(draw_product(random.Random(whole.casefold()), brand, name, shape, colour), picture=path)


def _main_colour(path: Path) -> str:
    """The nearest name for the most pixels, with vivid ones counting more than print and background."""
    pixels = FittedPicture.read(path, 32).pixels.reshape(-1, 3).astype(float)
    nearest = np.linalg.norm(pixels[:, None] - np.array(list(COLOURS.values())), axis=2).argmin(axis=1)
    return list(COLOURS)[np.bincount(nearest, np.ptp(pixels, axis=1), len(COLOURS)).argmax()]
