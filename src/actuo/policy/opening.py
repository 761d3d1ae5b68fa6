"""Opens a policy's folder in this process."""

from collections.abc import Mapping
from pathlib import Path

import torch

from actuo.devices import pick_device
from actuo.engine import Engine
from actuo.engine.precision import Precision, choose_precision, place
from actuo.grounding import DONE_KEY
from actuo.grounding.high_level import load_high_level
from actuo.importers import Options, open_checkpoint, policy_folder
from actuo.interface import Policy
from actuo.models import Model
from actuo.policy.local import LocalPolicy
from actuo.policy.two_level import TwoLevelPolicy
from actuo.weights import sample_digest


def open_policy(
    source: str | Path,
    robot: str | None,
    sampling: Mapping[str, object],
    options: Options,
    device: str | None,
    precision: Precision,
    fused: bool,
) -> Policy:
    """`robot` picks one of several. `actuo.load_policy` describes the rest."""
    where = pick_device(device)

    def allocate(model: Model) -> Model:
        """As the engine will keep it, so that a large model is never held twice."""
        chosen = choose_precision(model, where, precision, fused)
        return place(model, torch.device("meta"), chosen).to_empty(device=where)

    manifest, model = open_checkpoint(source, sampling, options, allocate)
    # In the greeting, so that a client notices a server that comes back with another policy.
    digest = sample_digest(model.state_dict(), repr(manifest.codecs))
    policy = LocalPolicy(manifest, Engine(model, where, precision, fused), robot)
    policy.metadata["digest"] = digest
    if manifest.codecs[0].embodiment.action[-1].key != DONE_KEY:
        return policy
    high = load_high_level(policy_folder(source))
    policy.metadata["digest"] = sample_digest(high.state_dict(), digest)
    return TwoLevelPolicy(high.to(where), policy)
