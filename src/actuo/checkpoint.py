"""A policy's folder: `policy.json` describes it fully, and `model.safetensors` holds its weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from actuo.batch import Shapes
from actuo.codec import Codec
from actuo.codec.language import Language, Prompter, SiglipPrompts, Wording
from actuo.errors import ActuoError
from actuo.files import read_json, write_text
from actuo.hub import locate
from actuo.models import FAMILIES, Model
from actuo.models.chunk import ChunkConfig
from actuo.models.vla import VlaConfig
from actuo.nn.siglip import SiglipConfig
from actuo.schema import from_plain, to_plain
from actuo.tokens import SiglipTokeniser, Vocabulary
from actuo.tokens.vocabulary import FOLDER as VOCABULARY
from actuo.weights import WEIGHTS, read_tensors, shapes_only, write_tensors

FORMAT_VERSION = 1
MANIFEST = "policy.json"
HIGH_LEVEL = "high_level"  # A folder, in a policy that has one.
FILES = [MANIFEST, WEIGHTS, f"{VOCABULARY}/*", f"{HIGH_LEVEL}/*"]
_STORED_APART = ("vocabulary", "tokeniser")
_MAX_MANIFEST_BYTES = 64 << 20


@dataclass(frozen=True)
class Manifest:
    family: str
    model: Any  # The family's `Config`.
    execute: int  # How many steps of a chunk to run before asking again.
    codecs: tuple[Codec, ...]  # One per embodiment.
    trained_on: tuple[str, ...] = ()  # Episode fingerprints, by which evaluation finds the held-out ones,
    excluded: tuple[str, ...] = ()  # and those of episodes that the user left out as unfit.
    wording: Wording | None = None  # Of a model that reads and writes tokens.
    # These two have files of their own. The second is for a compact model with SigLIP's text tower.
    vocabulary: Vocabulary | None = field(default=None, compare=False)
    tokeniser: SiglipTokeniser | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if len({codec.shapes for codec in self.codecs}) != 1:
            raise ActuoError("A policy needs the statistics of at least one embodiment, all for one model.")
        if not 1 <= self.execute <= self.shapes.horizon:
            raise ActuoError(f"Cannot execute {self.execute} steps of a chunk of {self.shapes.horizon}.")

    @property
    def shapes(self) -> Shapes:
        return self.codecs[0].shapes

    @property
    def language(self) -> Language | None:
        if self.wording is None or self.vocabulary is None:
            return None
        return Language(self.wording, self.vocabulary, self.shapes.tagged)

    @property
    def prompter(self) -> Prompter | None:
        return self.language if self.tokeniser is None else SiglipPrompts(self.tokeniser)

    @property
    def siglip(self) -> SiglipConfig | None:
        return self.model.vision.siglip if isinstance(self.model, ChunkConfig) else None

    @property
    def text_image_size(self) -> int:
        return (self.wording and self.wording.text_image_size) or self.shapes.image_size

    def actor(self, codec: Codec) -> Codec:
        """One of `codecs`, with the cameras that its actions depend on."""
        return codec.through(self.wording.action_cameras) if self.wording else codec

    def planner(self, codec: Codec) -> Codec | None:
        """The same for its subtasks. None where the task is the subtask."""
        if not (self.wording and self.wording.subtasks and codec.has_subtasks):
            return None
        return codec.through(self.wording.subtask_cameras, self.text_image_size)

    def build_model(self) -> Model:
        return FAMILIES[self.family](self.model, self.shapes)


def save_checkpoint(folder: Path, manifest: Manifest, model: Model, step: int) -> None:
    save_manifest(folder, manifest)
    write_tensors(folder / WEIGHTS, model.state_dict(), step)


def save_manifest(folder: Path, manifest: Manifest) -> None:
    """All of a policy but its weights."""
    if manifest.vocabulary is not None:
        manifest.vocabulary.save(folder)
    if manifest.tokeniser is not None:
        manifest.tokeniser.save(folder / VOCABULARY)
    entries = {name: value for name, value in to_plain(manifest).items() if name not in _STORED_APART}
    write_versioned(folder / MANIFEST, entries)


def load_checkpoint(
    source: str | Path, sampling: Mapping[str, object] | None = None
) -> tuple[Manifest, Model]:
    """`sampling` replaces entries of the model's configuration."""
    folder = locate(source, "model", FILES)
    manifest = _read_manifest(folder / MANIFEST)
    if isinstance(manifest.model, VlaConfig):
        manifest = _with_vocabulary(manifest, folder)
    elif manifest.siglip and manifest.shapes.instruction:
        manifest = replace(manifest, tokeniser=SiglipTokeniser(folder / VOCABULARY, manifest.siglip.length))
    manifest = with_sampling(manifest, sampling or {})
    with shapes_only():
        model = manifest.build_model()
    model.load_state_dict(read_tensors(folder / WEIGHTS, model.state_dict()), assign=True)
    return manifest, model


def with_sampling(manifest: Manifest, sampling: Mapping[str, object]) -> Manifest:
    settings = to_plain(manifest.model)
    for name in sampling.keys() - settings.keys():
        raise ActuoError(f"A {manifest.family} policy has no {name.replace('_', ' ')} to set.")
    return replace(manifest, model=from_plain(type(manifest.model), settings | dict(sampling), "option"))


def _with_vocabulary(manifest: Manifest, folder: Path) -> Manifest:
    vocabulary, backbone, wording = Vocabulary.load(folder), manifest.model.backbone, manifest.wording
    fits = max(vocabulary.end, *vocabulary.action_ids, *vocabulary.location_ids) < backbone.vocabulary
    if backbone.numbers:  # It was made for its vocabulary. A pretrained one may have spare rows.
        fits = vocabulary.size == backbone.vocabulary
    if wording is None or not fits or (wording.action_tokens and not len(vocabulary.action_ids)):
        raise ActuoError(f"{folder / VOCABULARY} belongs to another policy. Copy the whole folder again.")
    return replace(manifest, vocabulary=vocabulary)


def write_versioned(path: Path, entries: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **entries}, indent=1))


def read_versioned(path: Path) -> dict[str, Any]:
    entries = read_json(path, _MAX_MANIFEST_BYTES)
    if (version := entries.pop("format_version", None)) != FORMAT_VERSION:
        raise ActuoError(
            f"{path} has format version {version}; this Actuo reads {FORMAT_VERSION}. Upgrade it."
        )
    return entries


def _read_manifest(path: Path) -> Manifest:
    if not path.is_file():
        raise ActuoError(f"{path.parent} has no {MANIFEST}. Give a folder in which `actuo train` has saved.")
    entries = read_versioned(path)
    try:
        manifest = from_plain(Manifest, entries | dict.fromkeys(_STORED_APART), "policy")
        if manifest.family not in FAMILIES:
            raise ActuoError(f"the family {manifest.family!r} is not one of {', '.join(FAMILIES)}.")
        return replace(manifest, model=from_plain(FAMILIES[manifest.family].Config, manifest.model, "model"))
    except ActuoError as error:
        raise ActuoError(f"{path}: {error}") from error
