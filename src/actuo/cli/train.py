from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from actuo.errors import ActuoError


@dataclass(frozen=True)
class Train:
    """Train a policy. Repeating the command resumes the run."""

    recipe: Positional[Literal["regression", "diffusion", "flow", "rt2", "pi05"]]
    """The family of model."""
    data: tuple[str, ...]
    """One or more datasets: paths or Hugging Face ids. rt2 and pi05 also take image-text files (.jsonl)."""
    out: Path
    """The run's folder, which is also the policy."""
    embodiment: tuple[str, ...] = ()
    """A built-in name or a TOML file, for all datasets or each. By default that of --from, or inferred."""
    parent: Annotated[str | None, arg(name="from", metavar="POLICY")] = None
    """A policy to fine-tune: ours, LeRobot's or openpi's."""
    tokenizer: str | None = None
    """The folder or id of PaliGemma's tokenizer.json, for another project's π0.5 as --from."""
    preset: Literal["tiny", "compact", "large", "smol", "paper"] | None = None
    """Sets every option left at None. The default, `compact`, learns on a laptop, and `paper` is as
    published. regression, diffusion and flow also have `tiny` (the demo's) and `large` (their default with
    cameras on CUDA); rt2 and pi05 have `smol`."""
    steps: int | None = None
    """Optimiser steps."""
    save_every: int | None = None
    """Steps between checkpoints. By default a tenth of the run, and at most 2,000."""
    seed: int = 0
    """Of the first weights, the order of the data and the noise."""
    batch_size: int | None = None
    """Robot samples per step, over all processes. Subtasks and image-text examples come on top."""
    learning_rate: float | None = None
    """The peak of the schedule."""
    network: Literal["mlp", "unet", "transformer"] | None = None
    """The network over the action chunk."""
    vision_weights: str | None = None
    """Pretrained encoders, such as timm/resnet18.a1_in1k, or google/siglip-base-patch16-224 for text too."""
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
    backbone: str | None = None
    """rt2, pi05: a SmolVLM2 or PaliGemma folder or Hugging Face id, in place of the preset's."""
    text_image_size: int | None = None
    """rt2, pi05: the side of the pictures for subtasks and questions. By default --image-size."""
    method: Literal["stages", "insulated", "joint", "flow", "fast"] | None = None
    """pi05. stages: FAST, then an expert too. insulated, joint: both at once. flow, fast: one alone."""
    first_stage_steps: int | None = None
    """pi05: how many of --steps the first of the two stages takes."""
    target: str | None = None
    """pi05: the one embodiment that the second stage trains on. By default all."""
    fast: str | None = None
    """pi05: a FAST vocabulary, such as physical-intelligence/fast. By default one is fitted to the data."""
    subtasks: bool | None = None
    """pi05: whether actions follow from a decoded subtask. By default they do if the data has labels."""
    action_cameras: tuple[str, ...] = ()
    """pi05, --high-level: the cameras from which it acts. By default all."""
    subtask_cameras: tuple[str, ...] = ()
    """pi05: the cameras from which it decodes the subtask. By default all. --high-level looks through one,
    by default the first with a `box`."""
    high_level: str | None = None
    """regression, diffusion, flow: put a model on top that finds things by their labels, so that no thing
    needs demonstrations of its own. A SigLIP, such as google/siglip-base-patch16-224, or `scratch`."""
    high_level_steps: int | None = None
    """--high-level: the optimiser steps of its small networks. By default 1,000."""
    closeup: str | None = None
    """--high-level: a camera with the same view in more pixels, which the demonstrations need not hold."""
    lora: int | None = None
    """Train adapters of this rank, such as 16, in place of the pretrained matrices."""
    freeze: tuple[str, ...] = ()
    """Parts to leave as they are, such as vision."""
    device: str | None = None
    """cpu, cuda, cuda:N or mps. By default a GPU if there is one."""
    precision: Literal["auto", "bf16", "float32"] = "auto"
    """Of the arithmetic; weights are always float32. `auto` is bf16 where that is faster."""
    accumulate: int = 1
    """Passes into which each batch is split, to save memory. The update stays the same."""
    recompute: bool | None = None
    """Activation checkpointing. By default on for over a billion weights."""
    shard: bool = False
    """Under torchrun, split the weights and the optimiser among the processes (FSDP2)."""
    compile: bool | None = None
    """Compile the blocks. By default on for long runs of large models on CUDA."""

    def run(self) -> None:
        from actuo.devices import pick_device
        from actuo.recipes import Choices, default_preset, make_stages
        from actuo.recipes.two_level import train_two_levels
        from actuo.training.initial import Parent
        from actuo.training.machine import Machine
        from actuo.training.run_folder import RunFolder
        from actuo.training.sources import open_sources, open_texts
        from actuo.training.trainer import train_stages

        machine = Machine(**{field.name: getattr(self, field.name) for field in fields(Machine)})
        choices = Choices(**{field.name: getattr(self, field.name) for field in fields(Choices)})
        parent = Parent.load(self.parent, self.tokenizer) if self.parent else None
        manifest = parent.manifest if parent else None
        known = [codec.embodiment for codec in manifest.codecs] if manifest else []
        sources = open_sources(self.data, self.embodiment, self.weights, self.held_out, self.exclude, known)
        texts = open_texts(self.data, self.weights)
        if self.high_level:
            if parent:
                raise ActuoError("--high-level trains both levels anew. Leave out --from.")
            train_two_levels(self.recipe, sources, texts, choices, self.out, machine)
            return
        if self.preset is None:
            device, record = pick_device(self.device), RunFolder(self.out).record()
            preset = default_preset(self.recipe, sources, choices, manifest, device, record)
            choices = replace(choices, preset=preset)
        stages = make_stages(self.recipe, sources, choices, manifest, texts)
        train_stages(stages, self.out, machine, parent)
