"""The quick start and the own-robot page are followed for real, at a tiny size. Other pages' examples need
GPUs, hardware, downloads or hours, so they are only parsed."""

import ast
import json
import re
import runpy
import tomllib
from contextlib import ExitStack, chdir
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from browser import opened
from manual import PAGES, ROOT, actuo_arguments, anchors, blocks, code_spans, links
from servers import serving
from synthetic import run

import actuo
from actuo.cli import COMMANDS, parse

# Added to a page's commands. Of an option that is given twice, the last counts.
SMALLER = {
    "demo": ["--demonstrations", 3, "--steps", 4, "--episodes", 1],
    "train": ["--steps", 600, "--batch-size", 32],
    "eval": ["--episodes", 1],
    "run": ["--seconds", 0.5],
}
USUAL_ADDRESS = "ws://127.0.0.1:8000"
PLAY = "v => v.play().then(() => new Promise(done => v.ontimeupdate = () => done(v.videoWidth)))"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def follow(page, folder):
    """Does in `folder` all that a page says, but for installing. Gives the names that its Python defined."""
    address, names = USUAL_ADDRESS, {}
    with chdir(folder), ExitStack() as background:
        for block in blocks(ROOT / "docs" / page):
            if block.file_name:
                Path(block.file_name).write_text(block.text)
            elif block.language == "python":
                exec(block.text.replace(USUAL_ADDRESS, address), names)
            for words in block.lines:
                match [word.replace(USUAL_ADDRESS, address) for word in words]:
                    case ["actuo", "serve", *arguments]:  # In a thread, and on a free port.
                        command = parse(["serve", *arguments])
                        assert f"ws://{command.host}:{command.port}" == USUAL_ADDRESS
                        address = background.enter_context(serving(command.load()))
                    case ["actuo", name, *arguments]:
                        run(name, *arguments, *SMALLER.get(name, ()))
                    case ["python", script]:
                        runpy.run_path(script, run_name="__main__")
                    case _:
                        assert words[:2] == ["pip", "install"]
    return names


def test_the_quick_start_gives_a_policy_and_a_report(tmp_path, capsys, refused):
    assert follow("quick-start.md", tmp_path)["actions"].shape == (4, 7)
    demo, printed = tmp_path / "runs/demo", capsys.readouterr().out
    assert "Followed" in printed
    assert "Report: runs/demo/report.html\n" in printed
    assert re.search(r"^Limit violations +\d+$", printed, re.MULTILINE)
    with opened(demo / "report.html") as page:
        assert page.locator("video").first.evaluate(PLAY) == 480
        pictures = " ".join(page.locator("img").evaluate_all("images => images.map(image => image.alt)"))
        assert "joint" in pictures.lower()
        assert "training" in pictures.lower()
    assert "begun with other" in refused("demo", "--out", demo, *SMALLER["demo"], "--demonstrations", 4)
    assert len(actuo.open_dataset(demo / "data").episodes) == 3


def test_ones_own_recording_becomes_a_served_policy_that_drives_an_arm(tmp_path, capsys):
    names = follow("own-robot.md", tmp_path)
    assert "No problems found." in capsys.readouterr().out
    start = actuo.open_dataset(tmp_path / "data/turns").episodes[1].frame(0)
    other = actuo.load_policy(tmp_path / "runs/turns").infer(start, seed=0)
    assert names["reply"]["actions"][-1, 0] < -0.2 < 0.2 < other["actions"][-1, 0]
    tried = actuo.open_dataset(tmp_path / "data/tried").episodes[0].frame(0)
    assert tried["prompt"] == "turn left"
    np.testing.assert_allclose(tried["observation.state"], start["observation.state"], atol=0.1)


@each_page
def test_examples_parse(page):
    for block in blocks(page):
        assert block.language, f"This block does not name its language:\n{block.text}"
        for words in block.lines:
            if (arguments := actuo_arguments(words)) is not None:
                try:
                    parse(arguments)
                except SystemExit as stop:
                    assert not stop.code, f"The command refuses: {' '.join(words)}"  # noqa: PT017
        if block.language == "python":
            imports = [node for node in ast.parse(block.text).body if isinstance(node, ast.ImportFrom)]
            exec(compile(ast.Module(imports, []), page.name, "exec"), {})
        elif block.language == "toml":
            tomllib.loads(block.text)
        elif block.language == "jsonl":
            assert all(map(json.loads, block.text.splitlines()))


def test_commands_in_the_text_have_the_options_that_it_names(capsys):
    options = {}
    for name in COMMANDS:
        with pytest.raises(SystemExit):
            run(name, "--help")
        options[name] = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    mentions = [
        (page.name, match[0], set(re.findall(r"--[\w-]+", span)) - options[match[1]])
        for page in PAGES
        for span in code_spans(page)
        if (match := re.match(r"actuo ([a-z]+).*", span))
    ]
    assert mentions
    assert not [mention for mention in mentions if mention[2]]


@each_page
def test_links_resolve(page):
    broken = []
    for link in links(page):
        scheme, _, path, _, anchor = urlsplit(unquote(link))
        target = (page.parent / path).resolve() if path else page
        if not scheme and not (target.exists() and (not anchor or anchor in anchors(target))):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    listed = {ROOT / urlsplit(link).path for link in links(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) <= listed
