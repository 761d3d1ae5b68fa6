import subprocess
import sys
from pathlib import Path

import pytest
from synthetic import ACTUO, run

import actuo
from actuo.cli import COMMANDS, parse


def test_help_imports_no_heavy_library():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *ACTUO[1:], "--help"], capture_output=True, text=True, check=True
    )
    assert all(command in imports.stdout for command in COMMANDS)
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "tyro" in loaded
    assert not loaded & {"torch", "numpy", "av", "pyarrow", "matplotlib"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(command, "--help")
    assert f"actuo {command}" in capsys.readouterr().out


@pytest.mark.parametrize(("arguments", "expected"), [((), "inspect"), (["--version"], actuo.__version__)])
def test_the_bare_command_gives_help_and_the_version(arguments, expected, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(*arguments)
    assert expected in capsys.readouterr().out


def test_paths_may_begin_with_a_tilde():
    assert parse(["train", "flow", "--data", "demos", "--out=~/run"]).out == Path.home() / "run"


def test_an_option_that_is_by_default_neither_on_nor_off_takes_a_value():
    command = parse(["train", "pi05", "--data", "demos", "--out", "run", "--recompute", "True"])
    assert (command.recompute, command.subtasks) == (True, None)


def test_a_mistake_gives_one_line_and_a_failing_status(tmp_path):
    failed = subprocess.run(
        [*ACTUO, "convert", tmp_path / "absent", "--out", tmp_path / "out"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (failed.returncode, failed.stdout, len(failed.stderr.splitlines())) == (1, "", 1)
    assert "absent does not exist" in failed.stderr


def test_a_missing_library_names_its_extra(refused, monkeypatch):
    monkeypatch.delitem(sys.modules, "actuo.envs.pusht", raising=False)
    monkeypatch.setitem(sys.modules, "gym_pusht.envs", None)
    assert "`sim`" in refused("eval", "expert", "--env", "pusht")
