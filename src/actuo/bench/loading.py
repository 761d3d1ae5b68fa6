"""Random training samples per second: from a warm cache, in a first pass, and with most data uncached."""

from collections.abc import Iterator
from functools import cache

from actuo.bench.figures import Figure
from actuo.bench.footage import Footage
from actuo.bench.setup import Job, Result, Setup
from actuo.data.cache import BUDGET_VARIABLE, FOLDER_VARIABLE
from actuo.errors import ActuoError

IMAGE_SIZE, HORIZON, BATCH_SIZE = 96, 16, 64  # The compact presets'.
_STEADY_S = 3.0  # How long Actuo's rate is taken for.
_TRIAL_S = 1.5  # The same for each of LeRobot's settings.
_CACHED_SHARE = 0.1  # Of the frames, in the `streaming` case.


def warm(setup: Setup) -> Iterator[Figure]:
    for footage, theirs in zip(setup.footage, _lerobot(setup), strict=True):
        rate = _actuo_with_room(setup, footage)["rate"]
        yield Figure("warm", footage.label, "samples/s", rate, theirs.get("rate"), 20, note=_note(theirs))


def first_pass(setup: Setup) -> Iterator[Figure]:
    """From opening the dataset until every frame has been a sample once."""
    for footage, theirs in zip(setup.footage, _lerobot(setup), strict=True):
        ours = footage.frames / _actuo_with_room(setup, footage)["pass_s"]
        peer = footage.frames / theirs["pass_s"] if theirs else None
        yield Figure("first-pass", footage.label, "samples/s", ours, peer, 2, note=_note(theirs))


def streaming(setup: Setup) -> Iterator[Figure]:
    for footage, theirs in zip(setup.footage, _lerobot(setup), strict=True):
        job = load_job(setup, footage) | {"whole_pass": False, "seconds": _STEADY_S}
        rate = load_with_actuo(setup, footage, job, _CACHED_SHARE)["rate"]
        yield Figure("streaming", footage.label, "samples/s", rate, theirs.get("rate"), 1, note=_note(theirs))


def load_job(setup: Setup, footage: Footage) -> dict[str, object]:
    """The samples that both sides must give."""
    embodiment = footage.embodiment
    return {
        "do": "load",
        "path": footage.dataset.path,
        "frames": footage.frames,
        "observed": embodiment.observation_keys,
        "predicted": sorted({part.key for part in embodiment.action}),
        "history": setup.history,
        "horizon": HORIZON,
        "size": IMAGE_SIZE,
        "batch_size": BATCH_SIZE,
    }


def load_with_actuo(setup: Setup, footage: Footage, job: Job, cached_share: float = 2.0) -> Result:
    """Starts from an empty cache, whose budget is `cached_share` times what the frames need."""
    needed = footage.frames * len(footage.embodiment.cameras) * IMAGE_SIZE**2 * 3
    variables = {FOLDER_VARIABLE: str(setup.new_folder()), BUDGET_VARIABLE: str(cached_share * needed / 1e9)}
    result = setup.run_actuo(job, variables)
    if result["streams"] and cached_share >= 1:
        raise ActuoError(f"{setup.scratch} has no room for the cache. Set TMPDIR to a folder that has.")
    return result


@cache
def _actuo_with_room(setup: Setup, footage: Footage) -> Result:
    return load_with_actuo(setup, footage, load_job(setup, footage) | {"seconds": _STEADY_S})


@cache
def _lerobot(setup: Setup) -> list[Result]:
    """LeRobot has no cache, so one pass with its best settings gives its figure for all three cases."""
    for dataset in (footage.dataset for footage in setup.footage if setup.peer):
        if dataset.format != "lerobot-v3.0":
            raise ActuoError(
                f"LeRobot cannot read {dataset.path} ({dataset.format}). Give a copy made with "
                "`actuo convert`, or measure Actuo alone with --peer none."
            )
    return setup.run_lerobot([load_job(setup, footage) | {"trial_s": _TRIAL_S} for footage in setup.footage])


def _note(theirs: Result) -> str:
    return "LeRobot: {backend}, {workers} workers".format(**theirs) if theirs else ""
