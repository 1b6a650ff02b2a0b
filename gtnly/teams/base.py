"""What a job asks of its workers, as one process answers it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gtnly import backend
from gtnly.autodiff import differentiate
from gtnly.backend import Array
from gtnly.backend.base import Gradients, Objective

T = TypeVar("T")


class Team:
    """`size` processes with `replicas` devices each. All must make the same calls, in order."""

    rank, size, replicas = 0, 1, 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes files and shows progress."""
        return self.rank == 0

    @property
    def alone(self) -> bool:
        return self.size * self.replicas == 1

    def gathered(self, value: T, at: int | None = None) -> list[T]:
        """Return every process's value. With `at`, the other processes may get none."""
        return [value]

    def broadcast(self, value: T, source: int = 0) -> T:
        """Return one process's value."""
        values = self.gathered(value if self.rank == source else None)
        return value if self.rank == source else values[source]  # type: ignore[return-value]

    def led(self, function: Callable[[], T]) -> T:
        """Call a function in the leader alone. All get its result, or raise its error."""
        result: Any = None
        failure = None
        try:
            result = function() if self.leads else None
        except Exception as error:
            failure = error
        result, failure = self.broadcast((result, failure))
        if failure is not None:
            raise failure
        return result

    def total(self, x: Array) -> Array:
        """Return the sum of every process's array."""
        first, *others = self.gathered(x)
        return sum(others, first)

    def differentiate(self, objectives: Sequence[Objective], weights: Sequence[Array]) -> Gradients:
        """Differentiate an objective on each replica, and sum the results over the whole team."""
        (objective,) = objectives
        return differentiate(backend.of(*weights), objective, weights)
