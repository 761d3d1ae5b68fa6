from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg


@dataclass(frozen=True)
class Train:
    """Train a policy. Repeating the command resumes the run."""

    recipe: Positional[Literal["regression", "diffusion", "flow"]]
    """The family of model."""
    data: tuple[str, ...]
    """One or more datasets: paths or Hugging Face ids."""
    out: Path
    """The run's folder, which is also the policy."""
    embodiment: tuple[str, ...] = ()
    """A built-in name or a TOML file, for all datasets or each. By default that of --from, or inferred."""
    parent: Annotated[str | None, arg(name="from", metavar="POLICY")] = None
    """A policy to fine-tune."""
    preset: Literal["compact", "paper"] = "compact"
    """`compact` learns on a laptop; `paper` has the published sizes. It sets every option left at None."""
    steps: int | None = None
    """Optimiser steps."""
    save_every: int | None = None
    """Steps between checkpoints. By default a tenth of the run, and at most 2,000."""
    seed: int = 0
    """Of the first weights, the order of the data and the noise."""
    batch_size: int | None = None
    """Samples per step, over all processes."""
    learning_rate: float | None = None
    """The peak of the schedule."""
    network: Literal["mlp", "unet", "transformer"] | None = None
    """The network over the action chunk."""
    vision_weights: str | None = None
    """Pretrained ResNet-18 weights for the cameras, such as timm/resnet18.a1_in1k."""
    history: int | None = None
    """Frames observed."""
    horizon: int | None = None
    """Steps predicted."""
    execute: int | None = None
    """Steps to run before predicting again."""
    image_size: int | None = None
    """The side of the square to which frames are fitted, in pixels."""
    scaling: Literal["standard", "range", "quantile"] | None = None
    """What is scaled to 1: the deviation, half the range, or half of q01 to q99."""
    instruction: bool | None = None
    """Whether the model reads the prompt. By default it does if the data has more than one."""
    weights: tuple[float, ...] = ()
    """Each dataset's share of a batch. By default the square root of its number of frames."""
    held_out: int | None = None
    """Episodes of each dataset kept for evaluation. By default a tenth, and at most 10."""
    exclude: tuple[str, ...] = ()
    """Episodes to leave out: EPISODE, or DATASET:EPISODE with datasets counted from 0."""
    device: str | None = None
    """cpu, cuda, cuda:N or mps. By default a GPU if there is one."""
    precision: Literal["auto", "bf16", "float32"] = "auto"
    """Of the arithmetic; weights are always float32. `auto` is bf16 where the hardware has it."""

    def run(self) -> None:
        from actuo.recipes import Choices, make_plan
        from actuo.training.initial import Parent
        from actuo.training.sources import open_sources
        from actuo.training.trainer import Machine, train

        machine = Machine(self.save_every, self.device, self.precision)
        parent = Parent.load(self.parent) if self.parent else None
        known = [codec.embodiment for codec in parent.manifest.codecs] if parent else []
        sources = open_sources(self.data, self.embodiment, self.weights, self.held_out, self.exclude, known)
        choices = Choices(
            **{
                field.name: getattr(self, field.name)
                for field in fields(Choices)
                if hasattr(self, field.name)
            }
        )
        plan = make_plan(self.recipe, sources, choices, parent.manifest if parent else None)
        train(plan, sources, self.out, machine, parent)
