"""What Actuo's and the peer's measuring processes share. It must import in the peer's environment too."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

PROMPT_TOKENS, DECODED_TOKENS = 48, 32
_CALLS, _MAX_S = 100, 10.0
_DRAWN_ROWS = 61
_LARGE_VOCABULARY = 200_000


def median_ms(new_call: Callable[[], Callable[[], object]]) -> float:
    """Of calls that `new_call` makes ready, each on fresh inputs. The first is not counted."""
    new_call()()
    times: list[float] = []
    while len(times) < _CALLS and sum(times) < _MAX_S:
        call, began = new_call(), time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


class QuickWeights(TorchFunctionMode):
    """Within it, a CPU repeats a layer's first random rows. Drawing billions would take it minutes.

    Only those rows of a large vocabulary are set, which spares gigabytes: a chunk reads few of the others.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if function.__name__ not in ("normal_", "uniform_", "kaiming_uniform_"):
            return function(*args, **kwargs)
        weight, *rest = args or [kwargs.pop("tensor")]
        if not weight.is_cpu or weight.ndim < 2:
            return function(weight, *rest, **kwargs)
        first, *others = weight.detach().split(_DRAWN_ROWS)
        function(first, *rest, **kwargs)
        for rows in others if len(weight) < _LARGE_VOCABULARY else ():
            rows.copy_(first[: len(rows)])
        return weight
