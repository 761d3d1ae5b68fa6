"""Opens a policy's folder, whether it is ours, LeRobot's or openpi's, onto our own models."""

from collections.abc import Mapping
from pathlib import Path

import torch

from actuo.checkpoint import FILES, MANIFEST, WEIGHTS, Manifest, load_checkpoint, with_sampling
from actuo.errors import ActuoError
from actuo.files import read_json
from actuo.hub import locate, member
from actuo.importers.base import CONFIG, Allocate, Import, Options
from actuo.importers.diffusion import import_diffusion
from actuo.importers.lerobot_pi05 import import_pi05
from actuo.importers.openpi import STATISTICS, import_openpi
from actuo.importers.pi05 import TOKENISER_FILES
from actuo.importers.processors import PROCESSOR_FILES
from actuo.models import Model
from actuo.nn.pretrained_files import TensorFiles

__all__ = ["Options", "open_checkpoint", "policy_folder"]

_LEROBOT = {"diffusion": import_diffusion, "pi05": import_pi05}
_ADAPTER = "adapter_config.json"
_FILES = [*FILES, CONFIG, _ADAPTER, *PROCESSOR_FILES, *TOKENISER_FILES, STATISTICS, f"assets/*{STATISTICS}"]
# Where a LeRobot run, and each of its checkpoints, keeps the policy.
_INNER_FOLDERS = ("pretrained_model", "checkpoints/last/pretrained_model")


def open_checkpoint(
    source: str | Path,
    sampling: Mapping[str, object] | None = None,
    options: Options | None = None,
    allocate: Allocate = lambda model: model.to_empty(device="cpu"),
) -> tuple[Manifest, Model]:
    """`sampling` replaces entries of the model's configuration.

    `allocate` gives a model on the meta device its memory. Imported weights go straight there, one at a time.
    """
    options, folder = options or Options(), policy_folder(source)
    found = None if (folder / MANIFEST).exists() else _import(folder, options)
    if (found is None or found.manifest.family != "pi05") and (options.tokenizer or options.lerobot_version):
        raise ActuoError(
            f"--tokenizer and --lerobot-version are for an imported π0.5, which {source} is not."
        )
    if found is None:
        return load_checkpoint(folder, sampling)
    manifest = with_sampling(found.manifest, sampling or {})
    with torch.device("meta"):
        model = manifest.build_model()
    found.fill(model, allocate)
    return manifest, model


def policy_folder(source: str | Path) -> Path:
    folder = locate(source, "model", [*_FILES, *(f"{_INNER_FOLDERS[0]}/{name}" for name in _FILES)])
    if not (folder / WEIGHTS).exists():
        for inner in (inner for inner in _INNER_FOLDERS if (folder / inner).is_dir()):
            return locate(member(folder, inner), "model", _FILES)
    return folder


def _import(folder: Path, options: Options) -> Import:
    entries = read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}
    if entries.get("use_peft") or (folder / _ADAPTER).exists():
        raise ActuoError(f"{folder} holds a PEFT adapter. Merge it into its base model, and save that.")
    if "input_shapes" in entries:
        raise ActuoError(
            f"{folder} is from before LeRobot had `input_features`. Load and save it there first."
        )
    if "type" in entries:
        if str(entries["type"]) not in _LEROBOT:
            kinds = " and ".join(_LEROBOT)
            raise ActuoError(f"{folder} is a LeRobot {entries['type']!r:.80} policy. Actuo imports {kinds}.")
        return _LEROBOT[entries["type"]](folder, entries, options)
    if (folder / WEIGHTS).exists():
        files = TensorFiles(folder / WEIGHTS)
        if any(name.startswith("paligemma_with_expert.") for name in files.shapes):
            return import_openpi(folder, entries, files, options)
    elif (folder / "params").is_dir():
        raise ActuoError(
            f"{folder} is one of openpi's JAX checkpoints. Convert it with openpi's "
            "examples/convert_jax_model_to_pytorch.py, and copy its `assets` to the result."
        )
    raise ActuoError(
        f"{folder} has no {MANIFEST}, and no {CONFIG} of LeRobot's. Give a folder in which `actuo train` has "
        "saved, or a checkpoint of LeRobot or openpi."
    )
