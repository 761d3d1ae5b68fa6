"""Saved episodes survive real kills and real write failures. This file is also the program to kill."""

import itertools
import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from actuo import ActuoError, Recorder, open_dataset

LENGTH = 5


def frames(episode, side=16, length=LENGTH):
    random = np.random.default_rng(episode)
    for step in range(length):
        picture = random.integers(256, size=(side, side, 3), dtype=np.uint8)
        yield {"action": [float(episode), step], "top": picture, "prompt": f"task {episode}"}


def record_next(recorder, **options):
    for frame in frames(recorder.episodes, **options):
        recorder.add(frame)
    recorder.save_episode()


def whole_episodes(path, **options):
    """How many episodes open, having checked every value of each."""
    if not (path / "meta" / "info.json").exists():
        return 0
    episodes = open_dataset(path).episodes
    for index, episode in enumerate(episodes):
        expected = list(frames(index, **options))
        assert episode.prompts == [frame["prompt"] for frame in expected]
        assert episode.columns["action"].tolist() == [frame["action"] for frame in expected]
        assert np.array_equal(list(episode.cameras["top"].read(0, LENGTH)), [f["top"] for f in expected])
    return len(episodes)


def check_that_recording_goes_on(path, at_least, **options):
    found = whole_episodes(path, **options)
    assert found >= at_least
    with Recorder(path, fps=10, lossless=True) as recorder:
        assert recorder.episodes >= found
        record_next(recorder, **options)
    assert whole_episodes(path, **options) == recorder.episodes
    action = json.loads((path / "meta" / "stats.json").read_text())["action"]
    assert action["mean"][0] == pytest.approx((recorder.episodes - 1) / 2)
    assert not any((path / ".recording" / "drafts").iterdir())


def fail_at_step(number, fail, calls, patch=setattr):
    """Runs `fail` in place of the numbered use of any of `calls`."""
    steps = itertools.count()

    def counted(function):
        return lambda *args, **options: fail() if next(steps) == number else function(*args, **options)

    for owner, name in calls:
        patch(owner, name, counted(getattr(owner, name)))


def test_a_kill_before_each_step_of_saving(tmp_path):
    output = subprocess.run([sys.executable, __file__, "steps", tmp_path], capture_output=True, check=True)
    reports = [line.split() for line in output.stdout.decode().splitlines()]
    killed = [name for name, event in reports if event == "killed"]
    assert len(killed) > 15
    for name in killed:
        check_that_recording_goes_on(tmp_path / name, reports.count([name, "saved"]))


def test_kills_at_random_moments(tmp_path):
    for delay_s in np.random.default_rng(0).uniform(0, 0.05, 3):
        with subprocess.Popen(
            [sys.executable, __file__, "forever", tmp_path], stdout=subprocess.PIPE
        ) as child:
            first = child.stdout.readline()
            with pytest.raises(ActuoError, match="Another recorder"):
                Recorder(tmp_path)
            time.sleep(delay_s)
            child.kill()
            reported = int((first + child.stdout.read()).split()[-1])
        check_that_recording_goes_on(tmp_path, reported)


@contextmanager
def file_size_limit(limit):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("side", "length", "limit"),
    [(16, LENGTH, 0), (16, LENGTH, 3000), (16, LENGTH, 12_000), (300, LENGTH, 500_000), (300, 200, 500_000)],
)
def test_a_disk_that_refuses_writes(tmp_path, side, length, limit):
    with Recorder(tmp_path, fps=10, lossless=True) as recorder:
        record_next(recorder, side=side)
        with (
            file_size_limit(limit),
            pytest.raises(ActuoError, match=r"File too large\. Saved episodes are safe"),
        ):
            record_next(recorder, side=side, length=length)
        assert whole_episodes(tmp_path, side=side) == 1
        with pytest.raises(ActuoError, match="discard_episode"):  # Never the second half of an episode.
            record_next(recorder, side=side)
        recorder.discard_episode()
        record_next(recorder, side=side)
    check_that_recording_goes_on(tmp_path, 2, side=side)


@pytest.mark.parametrize("step", range(1, 24, 4))
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(5, "Input/output error")], ids=repr)
def test_a_save_that_is_cut_short_in_a_living_process(tmp_path, monkeypatch, step, error):
    def fail():
        raise error

    with Recorder(tmp_path, fps=10, lossless=True) as recorder:
        record_next(recorder)
        fail_at_step(step, fail, [(Path, "replace"), (os, "fsync")], monkeypatch.setattr)
        with pytest.raises((KeyboardInterrupt, ActuoError)):
            record_next(recorder)
        recorder.discard_episode()
        record_next(recorder)
    assert whole_episodes(tmp_path) == recorder.episodes >= 2


def _die_at_each_step(folder):
    """Forks a recording of two episodes for each step, until one gets through."""
    with Recorder(folder / "warm-up", fps=10) as recorder:  # Loads once what each fork would load.
        record_next(recorder)
    for step in itertools.count():
        if os.fork() == 0:
            fail_at_step(
                step, lambda: os.kill(os.getpid(), signal.SIGKILL), [(Path, "replace"), (Path, "unlink")]
            )
            recorder = Recorder(folder / str(step), fps=10, lossless=True)
            for _ in range(2):
                record_next(recorder)
                print(step, "saved", flush=True)
            os._exit(0)
        if not os.WIFSIGNALED(os.wait()[1]):
            return
        print(step, "killed", flush=True)


def _record_forever(folder):
    recorder = Recorder(folder, fps=10, lossless=True)
    while True:
        record_next(recorder)
        print(recorder.episodes, flush=True)


if __name__ == "__main__":
    {"steps": _die_at_each_step, "forever": _record_forever}[sys.argv[1]](Path(sys.argv[2]))
