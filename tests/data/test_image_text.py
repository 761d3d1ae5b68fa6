import hashlib
import json

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from actuo import ActuoError
from actuo.data.image_text import Box, Example, ImageTextFile, read_picture, unfit_boxes, write_image_text
from actuo.data.stored import key_of

GOOD = {"image": "pictures/a.png", "prompt": "What is it?", "answer": "Thé vert"}


@pytest.fixture
def folder(tmp_path):
    """Holds a wide picture, with a white patch from (0.5, 0.25) to (0.75, 0.75)."""
    pixels = np.zeros((40, 80, 3), dtype=np.uint8)
    pixels[10:30, 40:60] = 255
    (tmp_path / "pictures").mkdir()
    Image.fromarray(pixels).save(tmp_path / "pictures" / "a.png")
    return tmp_path


def opened(folder, content):
    (folder / "examples.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return ImageTextFile(folder / "examples.jsonl")


def boxed(edges):
    return json.dumps(GOOD | {"boxes": [{"label": "tea", "box": edges}]})


def test_what_is_written_reads_back_in_any_order_after_the_folder_moves(folder, tmp_path_factory):
    def examples_in(place):
        picture, box = place / "pictures" / "a.png", Box("茶", 0.5, 0.25, 0.75, 0.75)
        return [Example(picture, f"Line\u2028{n}?", "x" * (n % 3), (box,) * (n % 3 != 1)) for n in range(50)]

    assert write_image_text(folder / "examples.jsonl", examples_in(folder)) == 50
    moved = folder.rename(tmp_path_factory.mktemp("elsewhere") / "moved")
    file = ImageTextFile(moved / "examples.jsonl")
    assert [file[index] for index in reversed(range(len(file)))] == examples_in(moved)[::-1]


def test_a_file_from_windows_with_extra_entries_reads_as_a_clean_one(folder):
    [clean] = opened(folder, json.dumps(GOOD))
    line = json.dumps(GOOD | {"image": "pictures\\a.png", "notes": 7}, ensure_ascii=False)
    file = opened(folder, f"\ufeff{line}\r\n\r\n  {line}\r\n")
    assert list(file) == [clean, clean]
    assert file.where(1).endswith("line 3")
    assert opened(folder, json.dumps(GOOD | {"answer": 0, "boxes": None}))[0].answer == "0"


def test_boxes_follow_the_picture_onto_the_models_square_and_back(folder):
    file = opened(folder, boxed([0.5, 0.25, 0.75, 0.75]))
    picture, example = file.load(0, 160)
    rows, columns = np.nonzero(picture[..., 0] > 127)
    seen = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / 160
    assert example.boxes[0][1:] == pytest.approx(seen)
    assert unfit_boxes(example.boxes, 40, 80) == file[0].boxes


def test_a_photograph_is_turned_as_a_viewer_turns_it(folder):
    upright, exif = Image.open(folder / "pictures" / "a.png"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).save(folder / "b.jpg", exif=exif, quality=95)
    file = opened(folder, json.dumps(GOOD) + "\n" + json.dumps(GOOD | {"image": "b.jpg"}))
    assert np.abs(file.load(0, 80)[0].astype(int) - file.load(1, 80)[0]).max() < 30


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_large_photograph_is_decoded_small_and_keeps_its_boxes(folder, orientation, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(folder / "pictures" / "a.png").resize((803, 401)).convert(mode).save(
        folder / "b.jpg", exif=exif
    )
    whole = np.asarray(ImageOps.exif_transpose(Image.open(folder / "b.jpg")).convert("RGB"))
    assert np.array_equal(read_picture(folder / "b.jpg"), whole)
    assert 128 <= max(read_picture(folder / "b.jpg", 64).shape) < 256

    def patch(pixels):
        rows, columns = np.nonzero(pixels[..., 0] > 127)
        edges = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        return (edges / np.tile(pixels.shape[1::-1], 2)).tolist()

    line = GOOD | {"image": "b.jpg", "boxes": [{"label": "tea", "box": patch(whole)}]}
    picture, example = opened(folder, json.dumps(line)).load(0, 64)
    assert example.boxes[0][1:] == pytest.approx(patch(picture), abs=1 / 64)


@pytest.mark.parametrize(("kept", "message"), [(3, "is damaged"), (-200, "truncated")])
def test_a_large_photograph_that_is_cut_short_is_refused(folder, kept, message):
    Image.open(folder / "pictures" / "a.png").resize((800, 400)).save(folder / "b.jpg")
    (folder / "b.jpg").write_bytes((folder / "b.jpg").read_bytes()[:kept])
    with pytest.raises(ActuoError, match=rf"line 1: .*b\.jpg.*{message}"):
        opened(folder, json.dumps(GOOD | {"image": "b.jpg"})).load(0, 32)


def test_the_pictures_fingerprint_takes_each_picture_once_in_order_of_first_use(folder):
    (folder / "z").write_bytes(b"z")
    names = ["z", "pictures/a.png", "./z", "pictures\\a.png"]
    file = opened(folder, "\n".join(json.dumps(GOOD | {"image": name}) for name in names))
    digests = (hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in names[:2])
    assert file.pictures_fingerprint == key_of(*digests)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"image": "pictures/a.png",', "not valid JSON"),
        ("[" * 20_000, "not valid JSON"),
        ("[1]", "one JSON object"),
        (json.dumps(GOOD, ensure_ascii=False).encode("cp1252"), "not UTF-8"),
        (json.dumps(GOOD | {"answer": "x" * 70_000}), "over the limit"),
        (json.dumps(GOOD | {"image": "b.png"}), "there is no picture"),
        (json.dumps(GOOD | {"image": "a" * 5000}), "there is no picture"),
        (json.dumps(GOOD | {"prompt": " "}), "'prompt'"),
        (json.dumps(GOOD | {"answer": ""}), "an 'answer', 'boxes' or both"),
        (json.dumps(GOOD | {"answer": ["a", "b"]}), "text in quotes"),
        (json.dumps(GOOD | {"bboxes": []}), "'bboxes' but no 'boxes'"),
        (json.dumps(GOOD)[:-1] + ', "answer": "b"}', "'answer' twice"),
        (boxed([40, 10, 60, 30]), "Divide pixels"),
        (boxed([0.5, 0.25, 0.25, 0.5]), "inside out"),
        (boxed([0, 0, 1, float("nan")]), "fractions"),
        (boxed([0, 0, 1]), "write each box as"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named_with_its_line(folder, line, message):
    content = json.dumps(GOOD).encode() + b"\n\n" + (line if isinstance(line, bytes) else line.encode())
    with pytest.raises(ActuoError, match=f"line 3: .*{message}"):
        opened(folder, content)


def test_an_empty_file_a_damaged_picture_and_an_edit_in_use_are_refused(folder):
    with pytest.raises(ActuoError, match="no examples"):
        opened(folder, "\n")
    file = opened(folder, json.dumps(GOOD))
    (folder / "pictures" / "a.png").write_bytes(b"\x89PNG")
    with pytest.raises(ActuoError, match=r"line 1: .*a\.png is damaged"):
        file.load(0, 32)
    opened(folder, "\n" + json.dumps(GOOD))
    with pytest.raises(ActuoError, match="changed"):
        file[0]
    with pytest.raises(ActuoError, match="changed"):
        list(file)


def test_a_write_that_fails_leaves_the_old_file(folder):
    file = opened(folder, json.dumps(GOOD))
    with pytest.raises(ActuoError, match="'answer'"):
        write_image_text(file.path, [file[0], Example(file[0].image, "Nothing?")])
    assert len(ImageTextFile(file.path)) == 1
