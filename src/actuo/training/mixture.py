"""What each batch is made of: robots' chunks, questions for their subtasks, and image-text examples."""

from collections.abc import Sequence
from dataclasses import dataclass

from actuo.checkpoint import Manifest
from actuo.codec import Codec
from actuo.data.table import Table
from actuo.progress import progress
from actuo.training.loader import Loader
from actuo.training.plan import Plan
from actuo.training.samples import Advance, Samples, SubtaskSamples, TextSamples
from actuo.training.sources import Source, TextSource
from actuo.training.symmetry import as_learned


def open_batches(
    plan: Plan,
    manifest: Manifest,
    sources: Sequence[Source],
    texts: Sequence[TextSource] = (),
    rank: int = 0,
    ranks: int = 1,
    show: bool = False,
) -> tuple[Loader, Loader | None]:
    """This rank's training batches, and on rank 0 those of the held-out episodes, if there are any."""
    trained = [
        _Share.of(manifest, source, as_learned(source.training, source.embodiment)) for source in sources
    ]
    held = [
        _Share.of(manifest, source, source.held_out) for source in sources if source.held_out and not rank
    ]
    frames = sum(share.frames for share in trained + held)
    size, seed = plan.schedule.batch_size // ranks, plan.schedule.seed
    with progress("Decoding", frames, show=show and frames > 0) as advance:
        training = _loader(plan, manifest, trained, texts, advance, _Draw(size, seed, rank, ranks))
        return training, _loader(plan, manifest, held, (), advance, _Draw(size, 0, 0, 1)) if held else None


@dataclass(frozen=True)
class _Share:
    """Some episodes, as each of a model's levels sees them."""

    table: Table
    weight: float
    actor: Codec
    planner: Codec | None

    @staticmethod
    def of(manifest: Manifest, source: Source, table: Table) -> "_Share":
        codec = next(codec for codec in manifest.codecs if codec.embodiment.name == source.embodiment.name)
        return _Share(table, source.weight, manifest.actor(codec), manifest.planner(codec))

    @property
    def frames(self) -> int:
        return len(self.table) * sum(len(c.embodiment.cameras) for c in (self.actor, self.planner) if c)


@dataclass(frozen=True)
class _Draw:
    size: int  # Robot samples on each rank.
    seed: int
    rank: int
    ranks: int

    def at(self, ratio: float, stream: int) -> tuple[int, int, int, int]:
        """A loader's size, seed, rank and ranks. Every rank gets as many samples, and at least one."""
        return max(1, round(ratio * self.size)) * self.ranks, self.seed + stream, self.rank, self.ranks


def _loader(
    plan: Plan,
    manifest: Manifest,
    shares: Sequence[_Share],
    texts: Sequence[TextSource],
    advance: Advance,
    draw: _Draw,
) -> Loader:
    language, teaching = manifest.language, plan.teaching
    every = teaching.spell_every if teaching else 1
    samples = [Samples(share.table, share.actor, advance, manifest.prompter, every) for share in shares]
    weights = [share.weight for share in shares]
    if language is None or teaching is None:
        return Loader(samples, weights, *draw.at(1, 0))
    exchanges = {}
    if planned := [(share, share.planner) for share in shares if share.planner]:
        exchanges["subtasks"] = Loader(
            [SubtaskSamples(share.table, codec, advance, language) for share, codec in planned],
            [share.weight for share, _ in planned],
            *draw.at(teaching.subtask_ratio, 1),
            cameras=_slots(manifest, [codec for _, codec in planned]),
        )
    if texts:
        examples = [TextSamples(source.file, manifest.text_image_size, language) for source in texts]
        shares_of_texts = [source.weight for source in texts]
        exchanges["image_text"] = Loader(examples, shares_of_texts, *draw.at(teaching.image_text_ratio, 2))
    return Loader(
        samples, weights, *draw.at(1, 0), exchanges, _slots(manifest, [share.actor for share in shares])
    )


def _slots(manifest: Manifest, codecs: Sequence[Codec]) -> list[int] | None:
    """A backbone with no weights for any one camera can do without those that no robot fills."""
    return None if manifest.model.backbone.pointers else sorted({slot for c in codecs for slot in c.slots})
