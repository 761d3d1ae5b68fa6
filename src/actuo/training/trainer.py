"""The training loop."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from actuo.checkpoint import Manifest
from actuo.codec.text import tokenise
from actuo.data.cache import check_cache_is_outside
from actuo.devices import has_bf16
from actuo.errors import ActuoError
from actuo.progress import progress
from actuo.schema import to_plain
from actuo.training.curves import Curves
from actuo.training.initial import Parent, initial_model
from actuo.training.learner import Learner
from actuo.training.loader import Loader, Samples
from actuo.training.plan import Plan, Schedule, fit_manifest
from actuo.training.ranks import Ranks, join_ranks
from actuo.training.run_folder import RunFolder
from actuo.training.sources import Source

logger = logging.getLogger(__name__)

_LOG_EVERY = 50  # Steps between reads of the loss; each read waits for the device.
_HELD_OUT_BATCHES = 4


@dataclass(frozen=True)
class Machine:
    """How a run is carried out. These may change when it resumes."""

    save_every: int | None = None  # Steps; by default a tenth of the run, and at most 2,000.
    device: str | None = None
    precision: Literal["auto", "bf16", "float32"] = "auto"

    def __post_init__(self) -> None:
        if self.save_every is not None and self.save_every < 1:
            raise ActuoError(f"--save-every must be at least 1, not {self.save_every}.")


def train(
    plan: Plan, sources: Sequence[Source], out: Path, machine: Machine, parent: Parent | None = None
) -> None:
    """Trains into `out`, or resumes the same run there."""
    for source in sources:
        if out.resolve().is_relative_to(source.path.resolve()):
            raise ActuoError(f"{out} is inside the dataset {source.path}. Choose an --out elsewhere.")
        check_cache_is_outside(source.path)
        if plan.instruction:
            for prompt in source.training.prompts:  # One that is too long is refused now, not hours in.
                tokenise([prompt])
    manifest = fit_manifest(plan, sources, parent.manifest if parent else None)
    configuration = _configuration(plan, sources, manifest, parent)
    folder, schedule = RunFolder(out, configuration), plan.schedule
    with join_ranks(machine.device) as ranks, ExitStack() as claims, _explaining_out_of_memory():
        with ranks.together():
            _check_ranks(ranks, schedule, configuration)
            if ranks.leads:
                claims.enter_context(folder.claim())
        bf16 = has_bf16(ranks.device) if machine.precision == "auto" else machine.precision == "bf16"
        learner = Learner(initial_model(plan, manifest, parent), schedule, ranks, bf16)
        with ranks.together():
            done = folder.restore(learner) if ranks.leads else 0
        done = ranks.leaders(done)
        ranks.share(learner.state().values())
        if ranks.leads and done:
            folder.publish(manifest, learner, done)  # In case a kill came between the two files of a save.
            logger.info("%s has done %d of %d steps.", out, done, schedule.steps)
        if done < schedule.steps:
            if ranks.leads:
                _announce(
                    plan, sources, learner, f"{ranks.count} × {ranks.device}, {'bf16' if bf16 else 'float32'}"
                )
            save_every = machine.save_every or min(max(schedule.steps // 10, 1), 2000)
            _Loop(manifest, sources, schedule, learner, ranks, folder).run(done, save_every)


class _Loop:
    def __init__(
        self,
        manifest: Manifest,
        sources: Sequence[Source],
        schedule: Schedule,
        learner: Learner,
        ranks: Ranks,
        folder: RunFolder,
    ) -> None:
        self._manifest, self._schedule, self._learner = manifest, schedule, learner
        self._ranks, self._folder = ranks, folder
        codecs = {codec.embodiment.name: codec for codec in manifest.codecs}
        held = [(source, source.held_out) for source in sources if source.held_out and ranks.leads]
        tables = [(source, source.training) for source in sources] + held
        frames = sum(len(table) * len(source.embodiment.cameras) for source, table in tables)
        with progress("Decoding", frames, show=ranks.leads and frames > 0) as advance:
            samples = [Samples(table, codecs[source.embodiment.name], advance) for source, table in tables]
        weights, count = [source.weight for source, _ in tables], len(sources)
        size, seed = schedule.batch_size, schedule.seed
        self._loader = Loader(samples[:count], weights[:count], size, seed, ranks.rank, ranks.count)
        self._held_out = Loader(samples[count:], weights[count:], size // ranks.count, 0) if held else None

    def run(self, done: int, save_every: int) -> None:
        steps, leads = self._schedule.steps, self._ranks.leads
        saved, began = done, time.monotonic()
        recent: list[dict[str, Tensor]] = []
        curves = Curves(self._folder.logs if leads else None, done)
        batches = self._loader.batches(range(done, steps), self._ranks.device)
        with curves, closing(batches), progress("Training", steps, done, show=leads) as advance:
            for step, batch in enumerate(batches, done + 1):
                recent.append(self._learner.step(batch, step - 1))
                saving = step % save_every == 0 or step == steps
                if not saving and step % _LOG_EVERY:
                    continue
                losses = {
                    name: self._ranks.mean(torch.stack([r[name] for r in recent]).mean())
                    for name in recent[0]
                }
                watched = [*losses.values(), *(self._learner.state().values() if saving else ())]
                if not all(tensor.isfinite().all() for tensor in watched):
                    kept = f"The checkpoint of step {saved} is intact." if saved else "Nothing was saved."
                    raise ActuoError(
                        f"The loss or the weights stopped being finite by step {step}. {kept} "
                        "Train again with a lower --learning-rate."
                    )
                curves.add(step, {f"loss/{name}": float(loss) for name, loss in losses.items()})
                curves.add(step, {"learning_rate": self._learner.learning_rate(step - 1)})
                advance(len(recent), f"loss {float(sum(losses.values())):.4f}")
                recent.clear()
                if saving:
                    saved = step
                    if leads:
                        self._folder.save(self._manifest, self._learner, step)
                        curves.add(step, self._held_out_loss())
        if leads:
            logger.info(
                "Trained for %.0f s. The policy is in %s.", time.monotonic() - began, self._folder.path
            )

    def _held_out_loss(self) -> dict[str, float]:
        if self._held_out is None:
            return {}
        losses = [self._learner.held_out_loss(self._held_out.batch(n), n) for n in range(_HELD_OUT_BATCHES)]
        return {"loss/held_out": sum(losses) / len(losses)}


def _configuration(
    plan: Plan, sources: Sequence[Source], manifest: Manifest, parent: Parent | None
) -> dict[str, Any]:
    """All that decides the result. A robot's name may come from its folder's, so its tag stands in for it."""
    tags = {codec.embodiment.name: codec.tag for codec in manifest.codecs}
    data = [
        {
            "digest": source.digest(),
            "weight": source.weight,
            "embodiment": replace(source.embodiment, name=str(tags[source.embodiment.name])),
        }
        for source in sources
    ]
    return to_plain(plan) | {"data": to_plain(data), "from": parent.digest() if parent else None}


@contextmanager
def _explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise ActuoError("Training ran out of memory. Lower --batch-size or --image-size.") from error


def _check_ranks(ranks: Ranks, schedule: Schedule, configuration: dict[str, Any]) -> None:
    if schedule.batch_size % ranks.count:
        raise ActuoError(
            f"--batch-size {schedule.batch_size} must be a multiple of the {ranks.count} processes."
        )
    digest = int.from_bytes(hashlib.blake2b(json.dumps(configuration).encode(), digest_size=7).digest())
    if ranks.leaders(digest) != digest:
        raise ActuoError(
            f"Rank {ranks.rank} has other data or options than rank 0. Give every host the same."
        )


def _announce(plan: Plan, sources: Sequence[Source], learner: Learner, hardware: str) -> None:
    total_weight = sum(source.weight for source in sources)
    for source in sources:
        logger.info(
            "%s as %s: %d episodes, %d frames, %.0f%% of each batch. Held out: %s.",
            *(source.path, source.embodiment.name, len(source.training.episodes), len(source.training)),
            100 * source.weight / total_weight,
            ", ".join(str(e.index) for e in source.held_out.episodes[:20]) if source.held_out else "none",
        )
    millions = sum(weight.numel() for weight in learner.model.parameters()) / 1e6
    schedule = plan.schedule
    logger.info(
        "Training %s (%.1fM weights) for %d steps of %d on %s.",
        *(plan.family, millions, schedule.steps, schedule.batch_size, hardware),
    )
