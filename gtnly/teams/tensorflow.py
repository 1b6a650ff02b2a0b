"""A team on the tf.distribute strategy whose scope is open."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gtnly import backend, tree
from gtnly.backend import Array
from gtnly.backend.base import Gradients, Objective
from gtnly.teams.base import Team


def joined(like: Array, launched: bool) -> Team:
    strategy = tf.distribute.get_strategy()
    several = strategy.num_replicas_in_sync > 1 and tf.distribute.in_cross_replica_context()
    return TensorFlowTeam(strategy) if several else Team()


class TensorFlowTeam(Team):
    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy
        numbers = strategy.experimental_local_results(
            strategy.run(lambda: tf.distribute.get_replica_context().replica_id_in_sync_group)
        )
        self.replicas = len(numbers)
        self.rank = int(numbers[0]) // self.replicas
        self.size = strategy.num_replicas_in_sync // self.replicas

    def _spread(self, values: Sequence[Any]) -> Any:
        """Give each of this process's replicas its own value."""
        each = iter(values)
        return self.strategy.experimental_distribute_values_from_function(lambda _: next(each))

    def gathered(self, value: Any, at: int | None = None) -> list[Any]:
        if self.size == 1:
            return [value]
        message = pickle.dumps(value)
        words = np.frombuffer(message + bytes(-len(message) % 8), "int64")

        def joined(own: np.ndarray) -> np.ndarray:
            parts = [tf.constant(own), *[tf.constant(own[:0])] * (self.replicas - 1)]
            return self.strategy.gather(self._spread(parts), 0).numpy()

        ends = np.cumsum(joined(np.array([len(words)], "int64")))
        return [pickle.loads(part.tobytes()) for part in np.split(joined(words), ends[:-1])]

    def differentiate(self, objectives: Sequence[Objective], weights: Sequence[Array]) -> Gradients:
        engine = backend.get("tensorflow")

        @engine.as_written
        def own(objective: Objective) -> list[Array]:
            return [x for _, x in tree.leaves(engine.value_and_grad(objective, weights))]

        parts = self.strategy.run(own, (self._spread(objectives),))
        value, *rest = (self.strategy.reduce("SUM", x, None) for x in parts)
        return value, rest[: -len(weights)], rest[-len(weights) :]
