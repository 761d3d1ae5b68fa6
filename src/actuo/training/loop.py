"""The training loop."""

import logging
import math
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from actuo.checkpoint import Manifest
from actuo.errors import ActuoError
from actuo.progress import progress
from actuo.training.curves import Curves
from actuo.training.learner import Learner, Terms
from actuo.training.loader import Loader
from actuo.training.ranks import Ranks, own_rows
from actuo.training.run_folder import RunFolder

logger = logging.getLogger(__name__)

_LOG_EVERY = 50  # Steps between reads of the loss; each read waits for the device.
_HELD_OUT_BATCHES = 4


@dataclass(frozen=True)
class Loop:
    manifest: Manifest
    learner: Learner
    ranks: Ranks
    folder: RunFolder
    loader: Loader
    held_out: Loader | None

    def run(self, done: int, steps: int, save_every: int) -> None:
        leads, saved, began = self.ranks.leads, done, time.monotonic()
        recent: list[Terms] = []
        note = ""
        curves = Curves(self.folder.logs if leads else None, done)
        batches = self.loader.batches(range(done, steps), self.ranks.device)
        with curves, closing(batches), progress("Training", steps, done, show=leads) as advance:
            for step, batch in enumerate(batches, done + 1):
                recent.append(self.learner.step(batch, step - 1))
                advance(1, note)
                saving = step % save_every == 0 or step == steps
                if not saving and step % _LOG_EVERY:
                    continue
                losses = self._mean_losses(recent)
                self._check_finite(losses, saving, step, saved)
                curves.add(step, {f"loss/{name}": loss for name, loss in losses.items()})
                curves.add(step, {"learning_rate": self.learner.learning_rate(step - 1)})
                note = f"loss {sum(losses.values()):.4f}"
                advance(0, note)
                recent.clear()
                if saving:
                    saved = step
                    self.folder.save(self.manifest, self.learner, self.ranks, step)
                    if self.held_out is not None:
                        held_out = [self.held_out.batch(number) for number in range(_HELD_OUT_BATCHES)]
                        curves.add(step, {"loss/held_out": self.learner.held_out_loss(held_out)})
        if leads:
            logger.info(
                "Trained for %.0f s. The policy is in %s.", time.monotonic() - began, self.folder.path
            )

    def _mean_losses(self, recent: list[Terms]) -> dict[str, float]:
        """Each over the steps and ranks that had it."""
        series: dict[str, list[Tensor]] = defaultdict(list)
        for terms in recent:
            for name, term in terms.items():
                series[name].append(term)
        means = self.ranks.gather({name: float(torch.stack(terms).mean()) for name, terms in series.items()})
        names = dict.fromkeys(name for each in means for name in each)
        return {name: fmean(each[name] for each in means if name in each) for name in names}

    def _check_finite(self, losses: dict[str, float], saving: bool, step: int, saved: int) -> None:
        finite = math.isfinite(sum(losses.values()))
        if saving:
            checks = [own_rows(tensor).isfinite().all() for tensor in self.learner.state().values()]
            finite = all(self.ranks.gather(finite and bool(torch.stack(checks).all())))
        if not finite:
            kept = f"The checkpoint of step {saved} is intact." if saved else "Nothing was saved."
            raise ActuoError(
                f"The loss or the weights stopped being finite by step {step}. {kept} "
                "Train again with a lower --learning-rate."
            )
