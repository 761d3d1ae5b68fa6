import json
import shutil
import zipfile
from functools import cache

import numpy as np
import peer_cases
import pytest
from safetensors.numpy import save_file


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Gives a case's folder as the peer wrote it. A π0.5 has its tokenizer inside."""

    @cache
    def folder_of(name):
        folder = tmp_path_factory.mktemp(name)
        zipfile.ZipFile(peer_cases.RECORDED / f"{name}.zip").extractall(folder)
        listed = json.loads((folder / "tensors.json").read_text())
        tensors = {key: np.asarray(peer_cases.weight(key, shape)) for key, shape in listed["shapes"].items()}
        tensors |= {key: np.float32(values) for key, values in listed["values"].items()}
        save_file(tensors, folder / "model.safetensors")
        if peer_cases.CASES[name].kind != "diffusion":
            peer_cases.write_tokenizer(folder)
        return folder

    return folder_of


@pytest.fixture
def copied(recorded, tmp_path):
    """Gives a copy to change."""
    return lambda name: shutil.copytree(recorded(name), tmp_path / name)


@pytest.fixture
def edit():
    def change_json(path, change):
        entries = json.loads(path.read_text())
        change(entries)
        path.write_text(json.dumps(entries))

    return change_json
