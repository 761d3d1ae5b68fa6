"""Products, drawn from a seed and split so that claims about new ones can be measured."""

import random
from dataclasses import dataclass
from functools import cache
from itertools import product as combinations
from pathlib import Path

SPLIT_SIZES = {"seen": 480, "catalogue": 480, "unseen": 2640}  # Few enough are seen for each to be shown.
SHAPES = ("box", "carton", "can", "bottle")
PATTERNS = ("stripes", "dots", "chevrons", "checks", "waves", "plain")
COLOURS = {
    "red": (215, 35, 35),
    "orange": (250, 135, 20),
    "yellow": (245, 220, 35),
    "green": (40, 165, 60),
    "teal": (25, 190, 200),
    "blue": (35, 75, 220),
    "purple": (125, 45, 180),
    "pink": (250, 130, 190),
}
Colour = tuple[int, int, int]

# By shape: words of every split, and after the bar those that only `unseen` products bear.
_WORDS = {
    "box": "tea cereal pasta rice crackers cookies sugar flour oats raisins cocoa salt muesli noodles toffee "
    "soap tissues wafers couscous pretzels | quinoa biscuits granola matches popcorn candles",
    "carton": "milk juice cream yogurt custard broth kefir smoothie gravy sorbet tofu cider eggnog pudding "
    "nectar hummus butter cheese eggs berries | passata mousse lassi ricotta gelato dates",
    "can": "beans soup tuna peas corn tomatoes peaches olives lentils sardines coffee chili salmon carrots "
    "peanuts beets cherries stew pears almonds | chickpeas mango anchovies spinach apricots walnuts",
    "bottle": "cola water ketchup vinegar syrup mustard lemonade shampoo honey oil tonic mayo bleach soda "
    "pesto salsa lotion pickles relish jam | kombucha tahini chutney cordial seltzer marinade",
}
_OPENINGS = "Al Bel Bru Cal Dor Fen Gal Hul Jor Kel Lum Mar Nor Os Pel Quin Ros Sol Tav Ul Vel Wen Yar Zor"
_ENDINGS = "ado bix dano eva fio gan iko lix mira nok ova pa ska tino vik zo"
_SHARED_BRANDS, _UNSEEN_BRANDS = 120, 40

# The least and the most, in metres, of length, width and height as the product lies; and of kg a litre.
_SIZES = {
    "box": ((0.072, 0.092), (0.042, 0.054), (0.028, 0.044)),
    "carton": ((0.084, 0.098), (0.042, 0.050), (0.038, 0.046)),
    "can": ((0.068, 0.084), (0.046, 0.054), (0.046, 0.054)),
    "bottle": ((0.094, 0.108), (0.045, 0.050), (0.045, 0.050)),
}
_DENSITY = (0.3, 1.2)
_FRICTION = (0.6, 1.2)


@dataclass(frozen=True)
class Product:
    brand: str
    word: str
    shape: str
    colour: str  # A name in COLOURS.
    tint: Colour  # This product's own shade of it.
    accent: Colour
    pattern: str
    font: int
    dark_text: bool
    size: tuple[float, float, float]  # Metres: length, width and height, lying with the label up.
    mass: float  # kg
    friction: float
    picture: Path | None = None  # A user's own, in place of a drawn label.

    @property
    def name(self) -> str:
        return f"{self.brand} {self.word}".strip()

    @property
    def look(self) -> str:
        """What can be told without reading."""
        return f"{self.colour} {self.shape}"

    @property
    def is_round(self) -> bool:
        return self.shape in ("can", "bottle")


@cache
def make_catalogue(seed: int = 0) -> dict[str, tuple[Product, ...]]:
    """Products by split. No name is in two splits, and `unseen` has brands and some words of its own."""
    draws = random.Random(seed)
    brands = ["".join(parts) for parts in combinations(_OPENINGS.split(), _ENDINGS.split())]
    brands = draws.sample(brands, _SHARED_BRANDS + _UNSEEN_BRANDS)
    shared = [(word, shape) for shape, words in _WORDS.items() for word in words.partition("|")[0].split()]
    own = [(word, shape) for shape, words in _WORDS.items() for word in words.partition("|")[2].split()]
    seen, pictured, unseen = SPLIT_SIZES.values()
    known = draws.sample(list(combinations(brands[:_SHARED_BRANDS], shared)), seen + pictured)
    names = {
        "seen": known[:seen],
        "catalogue": known[seen:],
        "unseen": draws.sample(list(combinations(brands[_SHARED_BRANDS:], shared + own)), unseen),
    }
    colours = list(COLOURS)  # In turn, so that neighbours in a split differ in colour.
    return {
        split: tuple(
            draw_product(draws, brand, word, shape, colours[number % len(colours)])
            for number, (brand, (word, shape)) in enumerate(entries)
        )
        for split, entries in names.items()
    }


def draw_product(draws: random.Random, brand: str, word: str, shape: str, colour: str) -> Product:
    length, width, height = (draws.uniform(*bounds) for bounds in _SIZES[shape])
    height = width if shape in ("can", "bottle") else height
    red, green, blue = (min(max(value + draws.randint(-14, 14), 0), 255) for value in COLOURS[colour])
    return Product(
        brand,
        word,
        shape,
        colour,
        tint=(red, green, blue),
        accent=draws.choice(list(COLOURS.values())),
        pattern=draws.choice(PATTERNS),
        font=draws.randrange(3),
        dark_text=draws.random() < 0.6,
        size=(length, width, height),
        mass=1000 * length * width * height * draws.uniform(*_DENSITY),
        friction=draws.uniform(*_FRICTION),
    )
