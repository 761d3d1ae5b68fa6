import pytest
from synthetic import run
from vla import toy


@pytest.fixture(scope="session")
def demonstrations(tmp_path_factory):
    return toy.record(tmp_path_factory.mktemp("toy") / "data")


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    return toy.write_questions(tmp_path_factory.mktemp("questions"))


@pytest.fixture(scope="session")
def train(tmp_path_factory, demonstrations):
    """Trains a very short run, unless the options say otherwise, and gives its folder."""

    def folder_of(recipe, *options, data=(demonstrations,), out=None):
        out = out or tmp_path_factory.mktemp(recipe) / "run"
        small = ("--steps", 2, "--batch-size", 8, "--image-size", 32, "--held-out", 0, "--save-every", 1000)
        run("train", recipe, "--data", *data, "--out", out, *small, *options)
        return out

    return folder_of


@pytest.fixture(scope="session")
def pi05_run(train, demonstrations):
    return train("pi05", "--steps", 150, "--first-stage-steps", 70, "--horizon", 2)


@pytest.fixture(scope="session")
def rt2_run(train, demonstrations, questions):
    return train("rt2", "--steps", 120, "--weights", 2, 1, data=(demonstrations, questions))
