import numpy as np
import pytest
from PIL import Image
from synthetic import run

import actuo
from actuo.data.image_text import ImageTextFile
from actuo.envs.collect import IMAGE_TEXT
from actuo.envs.darkstore.env import LARGE, DarkStore
from actuo.envs.darkstore.own_products import read_products
from actuo.errors import ActuoError

CLEAN = 'name,brand,picture,shape\ncrème fraîche,Oddly,pics/cream.png,carton\n"salt, fine",,pics/salt.jpg,\n'
STRIPE = (255, 0, 255)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "pics").mkdir()
    cream = Image.new("RGB", (60, 100), (30, 80, 210))
    cream.paste(STRIPE, (0, 40, 60, 60))
    cream.save(tmp_path / "pics/cream.png")
    Image.new("RGB", (100, 60), (240, 225, 40)).save(tmp_path / "pics/salt.jpg")
    (tmp_path / "products.csv").write_text(CLEAN, encoding="utf-8")
    return tmp_path


def read(folder, text):
    (folder / "products.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_products(folder)


def test_a_row_gives_a_product_whose_colour_is_its_pictures(folder):
    found = [(product.name, product.look, product.picture.name) for product in read_products(folder)]
    assert found == [
        ("Oddly crème fraîche", "blue carton", "cream.png"),
        ("salt, fine", "yellow box", "salt.jpg"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "New this week\n\n" + CLEAN.replace("carton\n", "carton\n,,,\n\n"),
        "sep=;\nName;Brand;Picture;Shape\ncrème fraîche;Oddly;pics\\cream.png;Carton\n"
        "salt, fine;;pics\\salt.jpg",
        "SKU\tImage\t Product_Name \tshape\tbrand\n1\tpics/CREAM\tOddly crème\u00a0fraîche \tcarton\tOddly\n"
        "2\tpics/Salt.JPG\tsalt, fine\u200b\n",
        CLEAN.replace("è", "e\u0300").replace(",", ", ").replace(",  ", ", ") + CLEAN,
    ],
)
def test_a_file_as_people_save_it_gives_the_same_products(folder, text):
    clean = read_products(folder)
    assert read(folder, text) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("cp1252"), "Save it as CSV UTF-8"),
        (CLEAN.replace("picture", "pic"), "`name` and `picture`"),
        (CLEAN.replace("brand", "title"), "two columns that could be the name"),
        (CLEAN.replace("cream.png", "gone.png"), "line 2: there is no picture 'pics/gone.png'"),
        (CLEAN.replace("pics/salt.jpg", "products.csv"), "line 3: .*products.csv is damaged"),
        (CLEAN.replace("carton", "tube"), "line 2: the shape 'tube' is not one of box"),
        (CLEAN.replace("crème fraîche", "crème, fraîche"), "line 2: it has more cells"),
        (CLEAN + "Crème Fraîche,Oddly,pics/salt.jpg\n", "line 4: line 2 is called"),
        (CLEAN + ",Oddly,pics/salt.jpg\n", "line 4: it has no name"),
        (CLEAN + "x" * 81 + ",,pics/salt.jpg\n", "over 80 bytes"),
        ("name,picture\n", "lists no products"),
        (b"x" * (9 << 20), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_faulty_file_is_refused_by_line(folder, text, message):
    with pytest.raises(ActuoError, match=message):
        read(folder, text)


def test_the_users_picture_is_on_the_product_that_is_asked_for(folder):
    with DarkStore(level="standard", products=folder, images=False) as env:
        asked = set()
        for seed in range(6):
            env.reset(seed=seed)
            asked.add(env.scene.names[env.scene.request.products[0]])
        assert asked == {"Oddly crème fraîche", "salt, fine"}
        left, top, right, bottom = (
            1024 * env.world.box(env.scene.names.index("Oddly crème fraîche"))
        ).astype(int)
        red, green, blue = np.moveaxis(env.closeup()[LARGE][top:bottom, left:right], 2, 0)
    assert ((red > 150) & (green < 30) & (blue > 150)).sum() > 500


def test_with_another_split_they_are_pictured_and_never_demonstrated(folder):
    options = ("--level", "standard", "--products", folder, "--split", "seen", "--shelves", 3)
    run("collect", "darkstore", *options, "--episodes", 1, "--out", folder / "data")
    assert "salt, fine" in {example.answer for example in ImageTextFile(folder / "data" / IMAGE_TEXT)}
    assert not {"salt,", "Oddly"} & set(actuo.open_dataset(folder / "data").episodes[0].prompts[0].split())
