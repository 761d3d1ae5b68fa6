"""Gives a model that reads and writes tokens its vocabulary, and checks that the data's texts fit it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from actuo.batch import CONTROL_MODES, Shapes
from actuo.checkpoint import Manifest
from actuo.codec.language import MAX_ANSWER_TOKENS, Language, Wording
from actuo.data.image_text import Example
from actuo.errors import ActuoError
from actuo.nn.backbone import BackboneConfig, Template
from actuo.nn.numbers import NumbersConfig, Scale
from actuo.nn.pretrained import Pretrained
from actuo.tokens import BINS, PICTURE, Fast, Vocabulary
from actuo.training.samples import BOX_LABEL
from actuo.training.sources import Source, TextSource

_FAST_CHUNKS = 8000  # That a FAST vocabulary is fitted to.
_BOX_TOKENS = 8  # At most, beside the label: four edges and what separates boxes.


@dataclass(frozen=True)
class Teaching:
    wording: Wording
    backbone: str | None = None  # Pretrained weights with their tokeniser. Without, a vocabulary is fitted.
    fast: str | None = None  # A FAST vocabulary. Without, one of `fast_size` tokens is fitted.
    fast_size: int = 1024
    # For each robot sample in a batch, so many questions for the subtask, and so many image-text examples.
    subtask_ratio: float = 0.25
    image_text_ratio: float = 0.5
    spell_every: int = 1  # One robot sample in so many has its chunk as tokens too.


def with_language(
    manifest: Manifest,
    teaching: Teaching,
    sources: Sequence[Source],
    texts: Sequence[TextSource],
    parent: Manifest | None,
) -> Manifest:
    vocabulary, wording = _vocabulary(manifest, teaching, sources, texts, parent), teaching.wording
    tables = [table for source in sources for table in (source.training, source.held_out) if table]
    spoken = {text for table in tables for text in table.prompts}
    if wording.subtasks:
        spoken |= {text for table in tables for text in table.subtasks}
        longest = max(_answer_length(vocabulary, text, [(BOX_LABEL, 0, 0, 0, 0)]) for text in spoken)
        # Twice, since the name of something new takes more tokens than any that the vocabulary has met.
        wording = replace(wording, max_subtask=min(2 * longest, MAX_ANSWER_TOKENS))
    language = Language(wording, vocabulary, manifest.shapes.tagged)
    language.check(sorted(spoken), max(len(codec.state.mean) for codec in manifest.codecs))
    for source in texts:
        for number, example in enumerate(source.file):
            try:
                _check_lengths(language, example)
            except ActuoError as error:
                raise ActuoError(f"{source.file.where(number)}: {error}") from None
    backbone = _suited(manifest.model.backbone, vocabulary, manifest.shapes)
    model = replace(manifest.model, backbone=backbone)
    return replace(manifest, model=model, wording=wording, vocabulary=vocabulary)


def _vocabulary(
    manifest: Manifest,
    teaching: Teaching,
    sources: Sequence[Source],
    texts: Sequence[TextSource],
    parent: Manifest | None,
) -> Vocabulary:
    inherited = parent.vocabulary if parent else None
    if inherited and (len(inherited.action_ids) or not teaching.wording.action_tokens):
        return inherited
    actions: Fast | int = BINS
    if manifest.family != "rt2":
        actions = (
            Fast.load(teaching.fast) if teaching.fast else _fit_fast(manifest, sources, teaching.fast_size)
        )
    if inherited:
        return inherited.with_actions(actions)
    if teaching.backbone:
        return Pretrained(teaching.backbone).vocabulary(actions)
    return Vocabulary.fit(_all_texts(sources, texts), actions)


def _fit_fast(manifest: Manifest, sources: Sequence[Source], size: int) -> Fast:
    """To as many chunks of each dataset as training will draw from it."""
    generator, total = np.random.default_rng(0), sum(source.weight for source in sources)
    codecs, chunks = {codec.embodiment.name: codec for codec in manifest.codecs}, []
    for source in sources:
        rows = generator.permutation(len(source.training))[: 1 + int(_FAST_CHUNKS * source.weight / total)]
        codec = codecs[source.embodiment.name]
        chunks += list(codec.unpadded(*codec.targets(source.training, rows)))
    return Fast.fit((chunks[number] for number in generator.permutation(len(chunks))), size)


def _all_texts(sources: Sequence[Source], texts: Sequence[TextSource]) -> Iterator[str]:
    yield from ("action", "subtask", BOX_LABEL, *CONTROL_MODES)
    for source in sources:
        yield from source.training.prompts + source.training.subtasks
    for example in chain.from_iterable(source.file for source in texts):
        yield from (example.prompt, example.answer, *(box.label for box in example.boxes))


def _check_lengths(language: Language, example: Example) -> None:
    """Tokenising is slow, and no token is shorter than a byte. So texts far below a limit are passed over."""

    def size(text: str) -> int:
        return len(text.encode(errors="replace"))

    if size(example.prompt) > language.wording.max_prompt / 2:
        language.question(example.prompt)
    of_boxes = sum(size(box.label) + _BOX_TOKENS for box in example.boxes)
    if size(example.answer) + of_boxes > MAX_ANSWER_TOKENS / 2:
        _answer_length(language.vocabulary, example.answer, example.boxes)


def _answer_length(
    vocabulary: Vocabulary, text: str, boxes: Sequence[tuple[str, float, float, float, float]]
) -> int:
    length = len(vocabulary.answer(text, boxes))
    if length > MAX_ANSWER_TOKENS:
        raise ActuoError(
            f"The answer {text[:40]!r}... has {length} tokens with its boxes; the limit is "
            f"{MAX_ANSWER_TOKENS}. Shorten it."
        )
    return length


def _suited(backbone: BackboneConfig, vocabulary: Vocabulary, shapes: Shapes) -> BackboneConfig:
    """With the settings that follow from the vocabulary and the robots."""
    bare, marked = vocabulary.prompt("", pictures=0), vocabulary.prompt("", picture_tokens=1)
    opening = len(bare) - len(vocabulary.question(""))
    before = marked.index(PICTURE) - opening
    template = Template(opening, before, len(marked) - len(bare) - before - 1, vocabulary.style.causal_prompt)
    if vocabulary.kind != "fitted":
        return replace(backbone, template=template)
    counting = [vocabulary.location_ids, *([] if vocabulary.fast else [vocabulary.action_ids])]
    state, *scales = (Scale(int(ids[0]), len(ids)) for ids in (vocabulary.number_ids, *counting))
    numbers = NumbersConfig(state, shapes.state, tuple(scales))
    return replace(
        backbone,
        vocabulary=vocabulary.size,
        template=template,
        numbers=numbers,
        pointers=shapes.cameras if backbone.vision.stem else 0,
    )
