"""Imported checkpoints beside LeRobot itself, from a raw observation to robot units, with the same noise.

ACTUO_RECORD=1 also rewrites the recorded cases that tests/importers replays.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from peer_cases import CASES, RECORDED, error
from safetensors import safe_open

ENVIRONMENT = Path(__file__).parents[2] / ".venv-peers"
# What each older version needs that the newest does not have.
OLDER = {"0.3.3": ["draccus==0.10.0", "pyyaml-include==1.4.1", "imageio"], "0.4.4": []}
SLOW = ("resnet50", "pusht-full-size", "defaults", "pi05-full-size")
FULL_SIZE_BYTES = 20 << 30


def older(version):
    folder = ENVIRONMENT / f"lerobot-{version}"
    if not folder.exists():
        install = [ENVIRONMENT / "bin/pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*install, f"lerobot=={version}", *OLDER[version]], check=True)
    return folder


def record(folder, path):
    """Everything but the weights, of which only the names and shapes are kept."""
    with safe_open(folder / "model.safetensors", "pt") as file, zipfile.ZipFile(path, "w") as archive:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        given = {name: file.get_tensor(name).tolist() for name in shapes if ".buffer_" in name}
        contents = {"tensors.json": json.dumps({"shapes": shapes, "values": given})}
        for member in sorted(folder.rglob("*")):
            if member.is_file() and member.name != "model.safetensors":
                contents[member.relative_to(folder).as_posix()] = member.read_bytes()
        for name, content in contents.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


@pytest.mark.parametrize("name", CASES)
def test_an_import_acts_as_its_source_does(run_peer, tmp_path, name):
    case, options = CASES[name], ["--trials", "1" if name in SLOW else "2"]
    if case.sizes is None and os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < FULL_SIZE_BYTES:
        pytest.skip("the full size needs 20 GiB of memory")
    if case.version in OLDER:
        options += ["--older", older(case.version)]
    try:
        run_peer("lerobot_policies.py", tmp_path, name, *options)
        command = [sys.executable, Path(__file__).with_name("compare_import.py"), tmp_path, name]
        results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)[name]
        print(name, results)
        assert results["float32"]["max"] < 1e-4
        if "bf16" in results:
            assert all(results["bf16"][norm] <= results["lerobot bf16"][norm] for norm in ("max", "rms"))
        if case.recorded:
            if os.environ.get("ACTUO_RECORD"):
                record(tmp_path / name, RECORDED / f"{name}.zip")
            recorded = json.loads(zipfile.Path(RECORDED / f"{name}.zip", "expected.json").read_text())
            assert (
                error(json.loads((tmp_path / name / "expected.json").read_text())["float32"], recorded) < 1e-4
            )
    finally:
        shutil.rmtree(tmp_path)  # pytest would keep gigabytes of it.
