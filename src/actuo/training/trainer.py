"""Sets a run up, or takes it up where it stopped."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from actuo.checkpoint import Manifest
from actuo.data.cache import check_cache_is_outside
from actuo.data.stored import key_of
from actuo.errors import ActuoError
from actuo.files import check_outside
from actuo.models import Model
from actuo.training import tuning
from actuo.training.initial import Parent, initial_model
from actuo.training.learner import Learner
from actuo.training.loader import Loader
from actuo.training.loop import Loop
from actuo.training.machine import Machine
from actuo.training.mixture import open_batches
from actuo.training.plan import Plan, Stage, fit_manifest
from actuo.training.ranks import Ranks, join_ranks
from actuo.training.record import Configuration, as_recorded
from actuo.training.run_folder import RunFolder
from actuo.training.sources import Source, TextSource

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Run:
    """A stage that has been fitted to its data, and has a folder."""

    stage: Stage
    manifest: Manifest
    configuration: Configuration
    folder: RunFolder


def train(
    plan: Plan,
    sources: Sequence[Source],
    out: Path,
    machine: Machine,
    parent: Parent | None = None,
    texts: Sequence[TextSource] = (),
) -> None:
    """Trains into `out`, or resumes the same run there."""
    train_stages([Stage(plan, sources, texts)], out, machine, parent)


def train_stages(stages: Sequence[Stage], out: Path, machine: Machine, parent: Parent | None = None) -> None:
    """Each stage fine-tunes the policy of the one before. The last one's is `out`."""
    for stage in stages:
        _check_stage(stage, out)
    with (
        join_ranks(machine.device, machine.shard) as ranks,
        ExitStack() as claims,
        _explaining_out_of_memory(),
    ):
        runs = _fit(stages, RunFolder(out), parent, ranks)
        with ranks.together():
            befores = [parent.manifest if parent else None, *(run.manifest for run in runs[:-1])]
            for run, before in reversed(list(zip(runs, befores, strict=True))):  # The last has every part.
                _check_sizes(run.stage.plan, ranks, machine)
                _check_tuning(run, before)
        digests = ranks.gather([run.configuration.digest() for run in runs])
        if odd := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            raise ActuoError(
                f"Rank {odd[0]} has other data or options than rank 0. Give every host the same."
            )
        done = ranks.leaders(lambda: _claim(runs, claims))
        first = max((number for number, steps in enumerate(done) if steps), default=0)
        for number in range(first, len(runs)):
            if number:
                parent = _outcome(runs[number - 1], load=ranks.leads and not done[number])
            _carry_out(runs[number], done[number], parent, ranks, machine)


def check_run(plan: Plan, sources: Sequence[Source], folder: RunFolder) -> None:
    """Refuses now, as `train` would later, a folder that holds another run. For a lone process."""
    with join_ranks("cpu", False) as ranks:
        [run] = _fit([Stage(plan, sources)], folder, None, ranks)
    folder.check(run.configuration)


def _fit(stages: Sequence[Stage], folder: RunFolder, parent: Parent | None, ranks: Ranks) -> list[_Run]:
    manifest, origin = (parent.manifest, parent.digest()) if parent else (None, None)
    folders = [*map(folder.stage, range(1, len(stages))), folder]
    runs: list[_Run] = []
    for given, place in zip(stages, folders, strict=True):
        stage = as_recorded(given, ranks.leaders(place.record))
        # Stages share a vocabulary and its limits, so what fitted an earlier one needs no second check.
        new_texts = [text for text in stage.texts if not any(text in run.stage.texts for run in runs)]
        manifest = fit_manifest(stage.plan, stage.sources, manifest, new_texts)
        configuration = Configuration(
            stage.plan, _data_of(stage, manifest), origin, _inputs_of(stage, manifest)
        )
        runs.append(_Run(stage, manifest, configuration, place))
        origin = f"a stage from {origin}"
    return runs


def _data_of(stage: Stage, manifest: Manifest) -> list[dict[str, Any]]:
    """A robot's name may come from its folder's, so its tag stands in for it."""
    tags = {codec.embodiment.name: str(codec.tag) for codec in manifest.codecs}
    robots = [
        {
            "digest": source.digest(subtasks=bool(manifest.wording and manifest.wording.subtasks)),
            "weight": source.weight,
            "embodiment": replace(source.embodiment, name=tags[source.embodiment.name]),
        }
        for source in stage.sources
    ]
    return robots + [{"digest": text.digest(), "weight": text.weight} for text in stage.texts]


def _inputs_of(stage: Stage, manifest: Manifest) -> dict[str, str]:
    """Tokens are fitted or read anew at each start. With other meanings, the saved weights would be wrong."""
    tokens = manifest.vocabulary or manifest.tokeniser
    boxes = (s.training.boxes(c.box) for s in stage.sources for c in s.embodiment.cameras if c.box)
    return {
        "tokens": tokens.digest() if tokens else "",
        "boxes": key_of(*(each.tobytes() for each in boxes)),
        "pictures": key_of(*(text.file.pictures_fingerprint for text in stage.texts)),
    }


def _claim(runs: Sequence[_Run], claims: ExitStack) -> list[int]:
    """Each stage's steps so far. Nothing is written unless all that has been saved fits these runs."""
    claims.enter_context(runs[-1].folder.claim())
    for run in runs:
        run.folder.check(run.configuration)
    return [run.folder.begin(run.configuration) for run in runs]


def _outcome(run: _Run, load: bool) -> Parent:
    """Without `load` its weights are blank, for a stage that gets its own from a save or from the leader."""
    if load:
        return Parent.load(str(run.folder.path))
    with torch.device("meta"):
        model = run.manifest.build_model()
    return Parent(run.manifest, model.to_empty(device="cpu"))


def _carry_out(run: _Run, done: int, parent: Parent | None, ranks: Ranks, machine: Machine) -> None:
    plan, folder = run.stage.plan, run.folder
    steps = plan.schedule.steps
    if done and ranks.leads:
        logger.info("%s has done %d of %d steps.", folder.path, done, steps)
    published = not done or ranks.leaders(lambda: folder.has_policy(done))
    if published and done == steps:
        return
    with ranks.together():
        model = initial_model(plan, run.manifest, parent)
        size = sum(weight.numel() for weight in model.parameters())
        _tune(model, plan, machine.uses_bf16(ranks.device, size))
    if not done and ranks.count > 1:
        for tensor in model.state_dict().values():
            ranks.fill(tensor, tensor if ranks.leads else None)
    learner = Learner(model, plan.schedule, ranks, machine)
    if done:
        folder.restore(learner, ranks)
    if not published:
        folder.publish(run.manifest, learner, ranks, done)
    if done < steps:
        if ranks.leads:
            _announce(run.stage, learner)
        loop = Loop(run.manifest, learner, ranks, folder, *_open_batches(run, ranks))
        loop.run(done, steps, machine.save_every or min(max(steps // 10, 1), 2000))


def _tune(model: Model, plan: Plan, bf16: bool) -> None:
    tuning.freeze(model, plan.freeze, model.untrained)
    if plan.lora:
        torch.manual_seed(plan.schedule.seed)
        tuning.adapt(model, plan.lora, model.untrained, bf16)


def _open_batches(run: _Run, ranks: Ranks) -> tuple[Loader, Loader | None]:
    stage = run.stage
    open_for = partial(open_batches, stage.plan, run.manifest, stage.sources, stage.texts, ranks=ranks.count)
    training, held_out = open_for(rank=ranks.rank, show=ranks.leads)
    if ranks.sharded and not ranks.leads:  # No rank can run the model alone, so all go through the leader's.
        held_out = open_for(rank=0)[1]
    return training, held_out


@contextmanager
def _explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise ActuoError(
            "Training ran out of memory. Give --recompute True, a higher --accumulate, or --shard under "
            "torchrun, which all keep the result. Or else lower --batch-size or --image-size, or use --lora."
        ) from error


def _check_stage(stage: Stage, out: Path) -> None:
    for source in stage.sources:
        check_outside(out, source.path, "Choose an --out elsewhere.")
        check_cache_is_outside(source.path)


def _check_sizes(plan: Plan, ranks: Ranks, machine: Machine) -> None:
    size = plan.schedule.batch_size
    if size % ranks.count:
        raise ActuoError(f"--batch-size {size} must be a multiple of the {ranks.count} processes.")
    if machine.accumulate > size // ranks.count:
        raise ActuoError(f"--accumulate can be at most {size // ranks.count}, the samples of one process.")


def _check_tuning(run: _Run, before: Manifest | None) -> None:
    """On a model without weights, so that a late stage's mistake is not found hours in.

    What pretrained weights lack shows only when they are loaded, which is before the first step.
    """
    plan = run.stage.plan
    if not (plan.lora or plan.freeze):
        return
    with torch.device("meta"):
        model = run.manifest.build_model()
        if before is not None or not (plan.vision_weights or (plan.teaching and plan.teaching.backbone)):
            inherited = before.build_model().state_dict() if before else {}
            model.untrained = frozenset(model.state_dict().keys() - inherited.keys())
        _tune(model, plan, bf16=False)


def _announce(stage: Stage, learner: Learner) -> None:
    total_weight = sum(source.weight for source in stage.sources)
    for source in stage.sources:
        logger.info(
            "%s as %s: %d episodes, %d frames, %.0f%% of each batch. Held out: %s.",
            *(source.path, source.embodiment.name, len(source.training.episodes), len(source.training)),
            100 * source.weight / total_weight,
            ", ".join(str(e.index) for e in source.held_out.episodes[:20]) if source.held_out else "none",
        )
    for text in stage.texts:
        logger.info("%s: %d image-text examples.", text.path, len(text.file))
    whole = sum(weight.numel() for weight in learner.model.parameters()) / 1e6
    trained = sum(weight.numel() for weight in learner.model.parameters() if weight.requires_grad) / 1e6
    size = f"{whole:.1f}M" if trained == whole else f"{trained:.1f}M of {whole:.1f}M"
    schedule = stage.plan.schedule
    logger.info(
        "Training %s (%s weights) for %d steps of %d on %s.",
        *(stage.plan.family, size, schedule.steps, schedule.batch_size, learner.manner),
    )
