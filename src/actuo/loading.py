"""Opens any policy by its source. A remote one needs no torch."""

from pathlib import Path
from typing import Literal

from actuo.errors import ActuoError
from actuo.interface import Policy


def load_policy(
    source: str | Path,
    *,
    embodiment: str | None = None,
    device: str | None = None,
    precision: Literal["auto", "float32", "bf16", "fp8"] = "auto",
    fused: bool = True,
    sampler: str | None = None,
    sampling_steps: int | None = None,
    temperature: float | None = None,
) -> Policy:
    """Loads a run folder or a Hugging Face id, or connects to a `ws://` or `wss://` address.

    `embodiment` picks one robot of a policy trained on several. `device` defaults to a GPU if there is one.
    The other options replace the checkpoint's own settings for sampling.
    """
    given = {"sampler": sampler, "sampling_steps": sampling_steps, "temperature": temperature}
    sampling = {name: value for name, value in given.items() if value is not None}
    if str(source).startswith(("ws://", "wss://")):
        from actuo.client import RemotePolicy

        if sampling or device or precision != "auto" or not fused:
            raise ActuoError(
                f"Give the device and sampling options to the server at {source}, not its client."
            )
        return RemotePolicy(str(source), embodiment)
    if source == "expert":
        raise ActuoError("An expert exists only inside its environment: use `actuo eval expert --env ENV`.")
    from actuo.checkpoint import load_checkpoint
    from actuo.devices import pick_device
    from actuo.engine import Engine
    from actuo.policy import LocalPolicy

    manifest, model = load_checkpoint(source, sampling)
    return LocalPolicy(manifest, Engine(model, pick_device(device), precision, fused), embodiment)
