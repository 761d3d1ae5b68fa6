"""Runs episodes side by side, so that the policy is called on batches and the simulator uses every core.

Work goes in rounds: each episode runs until it needs the policy, which then answers all of them in one call.
The batches are the same however many processes share the episodes, and so are the results.
"""

from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any

import gymnasium

from actuo.errors import ActuoError
from actuo.evaluation.episode import Episode, Question, Rollout, Trial
from actuo.interface import Policy
from actuo.parallel import Submit, simulators

Orders = Mapping[int, dict[str, Any] | None]  # By episode: the reply that it waits for, or None to start it.


class _Share:
    """The episodes of one process."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._envs: list[gymnasium.Env] = []
        self._idle: list[gymnasium.Env] = []
        self._running: dict[int, tuple[gymnasium.Env, Generator[Question, Any, Rollout]]] = {}

    def advance(self, orders: Orders) -> dict[int, Question | Rollout]:
        return {index: self._advance(index, reply) for index, reply in orders.items()}

    def close(self) -> None:
        for env in self._envs:
            env.close()
        # Let go, since ruckig's bindings complain of any object that outlives the interpreter.
        self._envs, self._idle, self._running = [], [], {}

    def _advance(self, index: int, reply: dict[str, Any] | None) -> Question | Rollout:
        if reply is None:
            if not self._idle:
                self._envs.append(self._trial.task.make())
                self._idle.append(self._envs[-1])
            env = self._idle.pop()
            self._running[index] = env, Episode(env, self._trial, index).play()
        try:
            return self._running[index][1].send(reply)
        except StopIteration as end:
            self._idle.append(self._running.pop(index)[0])
            return end.value


@contextmanager
def _worker(trial: Trial) -> Iterator[Submit]:
    with simulators(1, partial(_Share, trial), "--batch-size or --processes") as submit:
        try:
            yield submit
        finally:
            with suppress(BrokenProcessPool):
                submit(_Share.close)


def roll_out(
    trial: Trial,
    policy: Policy | None,
    episodes: int,
    batch_size: int,
    processes: int = 1,
    advance: Callable[[int], None] = lambda _: None,
) -> list[Rollout]:
    """Without a `policy`, the task's expert acts. Starts and noise depend on seed and index alone."""
    if min(episodes, batch_size, processes) < 1:
        raise ActuoError("--episodes, --batch-size and --processes must be at least 1.")
    processes = min(processes, batch_size, episodes)
    homes: dict[int, int] = {}  # The process of each running episode; the last is this one.
    questions: dict[int, Question] = {}
    finished: list[Rollout] = []
    with ExitStack() as stack:
        own = stack.enter_context(closing(_Share(trial)))
        workers = [stack.enter_context(_worker(trial)) for _ in range(processes - 1)]
        while len(finished) < episodes:
            orders: dict[int, Any] = {}
            while len(homes) < batch_size and (index := len(finished) + len(homes)) < episodes:
                homes[index], orders[index] = min(range(processes), key=list(homes.values()).count), None
            if policy and not orders:  # The batch is as full as it can be.
                indices = sorted(homes)
                observations, seeds = zip(*map(questions.pop, indices), strict=True)
                orders = dict(zip(indices, policy.infer_batch(observations, seeds), strict=True))
            shares = [{i: orders[i] for i in orders if homes[i] == home} for home in range(processes)]
            for index, result in _run_round(own, workers, shares).items():
                if isinstance(result, Rollout):
                    del homes[index]
                    finished.append(result)
                    advance(1)
                else:
                    questions[index] = result
    return sorted(finished, key=lambda rollout: rollout.index)


def _run_round(own: _Share, workers: list[Submit], orders: list[Any]) -> dict[int, Question | Rollout]:
    pending = [submit(_Share.advance, mine) for submit, mine in zip(workers, orders, strict=False)]
    results = own.advance(orders[-1])
    for future in pending:
        results |= future.result()
    return results
