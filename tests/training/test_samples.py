"""What a table's rows become in a batch."""

import shutil

import numpy as np
import torch
from PIL import Image

from actuo.batch import Shapes
from actuo.codec import Codec
from actuo.codec.language import Language, Wording
from actuo.data.dataset import Episode
from actuo.data.frames import ArrayFrames
from actuo.data.image_text import Example, ImageTextFile, write_image_text
from actuo.data.table import Table
from actuo.embodiment import Camera, Embodiment, Part
from actuo.tokens import Vocabulary
from actuo.training.loader import Loader
from actuo.training.samples import Samples, TextSamples

CAMERAS = (Camera("top", box="box"), Camera("side"))
ROBOT = Embodiment("arm", (Part("action", size=2),), cameras=CAMERAS, widths={"action": 2})


def samples_of(*sizes):
    """An episode of five frames for each height and width. The target is at the top left corner."""
    generator, episodes = np.random.default_rng(0), []
    columns = {"action": generator.random((5, 2)), "box": np.tile([0, 0, 0.25, 0.25], (5, 1))}
    for number, size in enumerate(sizes):
        frames = generator.integers(256, size=(2, 5, *size, 3), dtype=np.uint8)
        cameras = {c.key: ArrayFrames(f, 0, f"{c.key}{number}") for c, f in zip(CAMERAS, frames, strict=True)}
        episodes.append(Episode(number, 5, lambda: columns, cameras))
    table = Table(episodes, ROBOT)
    return Samples(table, Codec.fit(table, ROBOT, Shapes(0, 2, 2, 2, 4, 16), "standard"))


def test_images_kept_in_memory_are_the_same_and_need_no_file(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ACTUO_CACHE", str(tmp_path / "cache"))
    loader = Loader([samples_of((16, 16), (16, 16))], [1], 8, seed=0)
    expected = loader.batch(3).observation.images
    loader.keep_images(most_bytes=10 * 2 * 16 * 16 * 3)
    shutil.rmtree(tmp_path / "cache")
    assert torch.equal(loader.batch(3).observation.images, expected)
    assert "Files have gone" not in caplog.text


def test_each_episodes_boxes_follow_its_own_shape_of_frame():
    batch = samples_of((8, 16), (16, 8)).batch(np.array([0, 5]), np.random.default_rng(0))
    assert batch.points[:, 0].tolist() == [[0.125, 0.3125], [0.3125, 0.125]]


def test_lines_that_share_a_picture_read_it_once(tmp_path):
    picture, path = tmp_path / "red.png", tmp_path / "examples.jsonl"
    Image.new("RGB", (16, 16), (255, 0, 0)).save(picture)
    write_image_text(path, [Example(picture, "Colour?", "red"), Example(picture, "Shape?", "square")])
    language = Language(Wording(), Vocabulary.fit(["red", "square"]))
    samples, generator = TextSamples(ImageTextFile(path), 8, language), np.random.default_rng(0)
    samples.batch(np.array([0]), generator)
    picture.unlink()
    second = samples.batch(np.array([1]), generator)
    assert second.observation.images.numpy().reshape(-1, 3).tolist() == [[255, 0, 0]] * 64
    assert language.vocabulary.read_answer(second.answer[0] - 1)[0] == "square"
