"""`actuo bench` on tiny inputs. These check what is reported, never how fast this machine is."""

import json
import subprocess
import sys
from contextlib import nullcontext

import pytest
from dataset_writers import demos, lerobot_v2

from actuo.bench import CASES, commands, extremes, footage, inference, loading, scaling, serving_parts
from actuo.bench.figures import Figure
from actuo.bench.untrained import untrained
from actuo.cli import main, parse


@pytest.fixture
def bench(capsys, monkeypatch):
    monkeypatch.setattr(footage, "MADE_UP", ((64, 96, 1),))
    monkeypatch.setattr(loading, "_STEADY_S", 0.1)
    monkeypatch.setattr(scaling, "_MAX_FEW", 1)
    monkeypatch.setattr(inference, "_CALLS", 2)
    monkeypatch.setattr(inference, "_MAX_S", 600)

    def figures_of(*arguments):
        main(["bench", *map(str, arguments), "--json"])
        figures = json.loads(capsys.readouterr().out)["figures"]
        return {(figure["case"], figure["measure"]): figure for figure in figures}

    return figures_of


def test_the_data_cases_give_actuos_figures_alone_without_a_peer(bench):
    figures = bench("warm", "first-pass", "streaming", "recording", "--peer", "none")
    rates = [figures[case, "samples/s"] for case in ("warm", "first-pass", "streaming")]
    for figure in [*rates, figures["recording", "frames/s"]]:
        assert figure["subject"] == "made-up 96x64"
        assert figure["actuo"] > 0
        assert figure["lerobot"] is figure["ratio"] is figure["met"] is None
    assert 35 < figures["recording", "PSNR, dB"]["actuo"] < 60
    assert 0 < figures["recording", "kB a frame"]["actuo"] < 64 * 96 * 3 / 1000


def test_scaling_compares_distinct_episodes(bench, monkeypatch):
    def count(_setup, data, _job):
        keys = {camera.content_key() for e in data.dataset.episodes for camera in e.cameras.values()}
        return {"pass_s": len(keys), "peak_mb": data.frames}

    monkeypatch.setattr(scaling, "load_with_actuo", count)
    figures = bench("scaling", "--peer", "none").values()
    assert [(figure["actuo"], figure["met"]) for figure in figures] == [(10, True), (10, False)]


def test_each_kind_of_call_is_timed_locally_and_through_a_server(bench, monkeypatch):
    monkeypatch.setattr(inference, "SMALL", [("pi05", "arm", {})])
    monkeypatch.setattr(inference, "_FOR_P99", 2)
    figures = {measure: figure["actuo"] for (_, measure), figure in bench("inference").items()}
    assert figures["local load, s"] > 0
    assert figures["actuo serve ready, s"] > 0
    for way in ("local", "websocket"):
        assert 0 < figures[f"{way} median, ms"] <= figures[f"{way} p99, ms"]
        assert {f"{way} median, continuing, ms", f"{way} median, with subtask, ms"} <= figures.keys()


def test_large_frames_and_long_episodes_give_their_figures(bench, monkeypatch):
    for name, value in {"_FRAME_SIZES": [(120, 160)], "_CALLS": 1, "_RECORDINGS": [(2, 200, 3)]}.items():
        monkeypatch.setattr(extremes, name, value)
    figures = bench("frames", "episodes")
    assert figures["frames", "websocket median, ms"]["subject"].endswith("160x120, channels first, floats")
    assert figures["episodes", "inspecting, s"]["subject"] == "2 of 200 frames, 3 dimensions"
    assert all(figure["actuo"] > 0 for figure in figures.values())


def test_a_command_is_timed_as_typed_and_in_python_and_its_failure_is_told(bench, monkeypatch):
    monkeypatch.setattr(commands, "COMMANDS", {"collect detour --episodes N --out OUT": (1, 2)})
    monkeypatch.setattr(serving_parts, "served", nullcontext)
    figures = bench("commands")
    assert figures["commands", "Python, s"]["subject"] == "collect detour --episodes 1"
    assert figures["commands", "command line, s"]["subject"] == "collect detour --episodes 2"
    monkeypatch.setattr(commands, "COMMANDS", {"inspect OUT": (0, 0)})
    with pytest.raises(SystemExit, match="`actuo inspect` failed"):
        bench("commands")


def test_every_timed_command_is_one_that_parses():
    for command in commands.COMMANDS:
        words = ["1" if word == "N" else word for word in command.split()]
        assert type(parse(words)).__name__.lower() == words[0]


def test_loading_a_policy_does_not_import_torchs_compiler(tmp_path):
    """That would take longer than all the rest of loading a compact policy."""
    runs = [untrained(tmp_path / name, name, inference.ARM) for name in ("flow", "pi05")]
    script = "import sys, actuo\nfor run in sys.argv[1:]: actuo.load_policy(run)\nprint(*sys.modules)"
    assert "torch._dynamo" not in subprocess.check_output([sys.executable, "-c", script, *runs], text=True)


def test_startup_prints_a_table(capsys):
    main(["bench", "startup"])
    assert "actuo --help  median, s" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("figure", "verdict"),
    [
        (Figure("", "", "", 40, 2, min_ratio=20), "≥ 20×: met"),
        (Figure("", "", "", 39, 2, min_ratio=20), "≥ 20×: MISSED"),
        (Figure("", "", "", 39, None, min_ratio=20), ""),
        (Figure("", "", "", 11, 2, limit=10), "≤ 10: MISSED"),
    ],
)
def test_a_missed_target_is_shown(figure, verdict):
    assert figure.row()[-2] == verdict


def test_the_help_lists_every_case(capsys):
    with pytest.raises(SystemExit):
        main(["bench", "--help"])
    text = capsys.readouterr().out
    assert [case for case in CASES if case not in text] == []


def test_mistakes_are_named(bench, tmp_path):
    old = lerobot_v2(tmp_path / "old", demos())
    for arguments, message in (
        (["warmm"], "The nearest name is 'warm'"),
        (["warm", "--history", 0], "--history must be"),
        (["warm", "--peer", tmp_path / "python"], "is no program"),
        (["warm", "--peer", sys.executable, "--data", old], "LeRobot cannot read .* `actuo convert`"),
        (["warm", "--peer", sys.executable], "No module named .* --peer none"),
    ):
        with pytest.raises(SystemExit, match=message):
            bench(*arguments)
