"""A run does not go on with inputs that have changed under the same names."""

import shutil

import numpy as np
import pytest
from PIL import Image
from vla import toy

from actuo.tokens import Fast


def test_other_tokens_are_refused(train, tmp_path):
    chunks = np.random.default_rng(0).normal(size=(50, 8, 2))
    options = ("pi05", "--method", "joint", "--fast", tmp_path / "fast")
    Fast.fit(chunks, 300).save(tmp_path / "fast")
    out = train(*options)
    train(*options, out=out)
    Fast.fit(-chunks, 300).save(tmp_path / "fast")
    with pytest.raises(SystemExit, match=r"\(other tokens\)"):
        train(*options, out=out)


def test_other_boxes_and_pictures_are_refused(train, demonstrations, questions, tmp_path):
    out = train("rt2", data=(demonstrations, questions))
    moved = toy.record(tmp_path / "data", change=lambda frame: frame | {"box": frame["box"] / 2})
    copy = shutil.copytree(questions.parent, tmp_path / "questions")
    Image.fromarray(toy.picture("left")).save(copy / "blue-left.png")
    with pytest.raises(SystemExit, match=r"\(other boxes; other pictures\)"):
        train("rt2", data=(moved, copy / questions.name), out=out)
