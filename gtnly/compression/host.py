"""What the method needs of a model, whichever framework it is from."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from gtnly import backend, nn, ops, tree
from gtnly.backend import Array
from gtnly.operators import Operator
from gtnly.teams import Team


class Batch(NamedTuple):
    """The arguments of one call of a model."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Shape(Operator):
    """Holds an operator's place in a layer."""

    def __init__(self, shape: Iterable[int]) -> None:
        rows, columns = map(int, shape)
        self.shape = rows, columns


def operator_of(layer: Any) -> Any:
    """Return the one operator of a `Linear`, `Conv` or `Embedding`."""
    return layer.table if isinstance(layer, nn.Embedding) else layer.operator


@dataclass(eq=False)
class Use:
    """One of the host's layers, and gtnly's layer that does the same."""

    name: str
    #: A `Linear`, `Conv` or `Embedding` with no bias or activation, around a `Shape`.
    template: Any
    bias: Array = None
    #: Parameters that count as the layer's, but that compression does not touch.
    others: int = 0

    @property
    def is_embedding(self) -> bool:
        return isinstance(self.template, nn.Embedding)

    @property
    def is_conv(self) -> bool:
        return isinstance(self.template, nn.Conv)

    def layer(self, operator: Operator, bias: Array = None) -> Any:
        """Return the layer around this very operator and bias."""
        layer = copy.copy(self.template)
        if self.is_embedding:
            layer.table = operator
        else:
            layer.operator, layer.bias = operator, bias
        return layer

    def positions(self, y: Array) -> int:
        """Return how many vectors an output holds."""
        rows, columns = operator_of(self.template).shape
        return math.prod(y.shape) // (columns if self.is_embedding else rows)

    def rows(self, y: Array) -> Array:
        """Return an output as a matrix with a row for each position."""
        if self.is_conv and self.template.channels_first:
            y = ops.moveaxis(y, -1 - len(self.template.kernel_size), -1)
        return ops.reshape(y, (-1, y.shape[-1]))


@dataclass(eq=False)
class Weight:
    """A matrix (out, in), and the layers that use it. More than one are tied."""

    matrix: Array
    uses: list[Use] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.uses[0].name

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.matrix.shape[0]), int(self.matrix.shape[1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def fixed(self) -> int:
        """The parameters of its layers that stay, such as biases."""
        return sum(u.others + (0 if u.bias is None else self.shape[0]) for u in self.uses)

    @property
    def plain(self) -> bool:
        """Whether all its outputs are the matrix times one kind of input."""
        (use, *tied) = self.uses
        return not (tied or use.is_embedding or (use.is_conv and use.template.groups > 1))


class Head(NamedTuple):
    """The layer that gives the logits, with its matrix unless it is to be compressed."""

    use: Use
    matrix: Array


#: Gives a layer's output from its `Use`, its input, and a function that runs the dense layer.
Intercept: TypeAlias = Callable[[Use, Array, Callable[[Array], Array]], Array]


class Host:
    """A model, which is never changed, and a working copy whose layers call `intercept`."""

    #: An array on the model's device, with its floating-point dtype.
    like: Array
    working: Any
    intercept: Intercept
    #: The layer that gives the logits, once `student.find_head` has found it.
    head: Head | None = None
    #: The workers that share the calibration data and the layers.
    team = Team()
    _narrow_head: Array = None

    def __init__(self, model: Any) -> None:
        self.model = model
        self.weights: list[Weight] = []
        #: The layers with weights that cannot be compressed, and why.
        self.skipped: dict[str, str] = {}

    @staticmethod
    def scope() -> AbstractContextManager[Any]:
        """Return the scope for a whole compression, which undoes what a caller's would hinder."""
        return nullcontext()

    @staticmethod
    def moved(model: Any, device: Any, like: Any = None) -> Any:
        """Return a model on a device, or on that of the model `like`. It may share weights."""
        raise TypeError("This kind of model is compressed where it is, so takes no device.")

    @property
    def pace(self) -> int:
        """Roughly how much more arithmetic the device does than a CPU, in a given time."""
        return 30 if backend.of(self.like).accelerated(self.like) else 1

    def gathered(self, values: Mapping[Weight, Any]) -> dict[Weight, Any]:
        """Return what all the workers have found, each for its own weights."""
        parts = self.team.gathered({self.weights.index(w): x for w, x in values.items()})
        return {self.weights[n]: x for part in parts for n, x in part.items()}

    def run(self, batch: Batch, intercept: Intercept) -> Any:
        """Run the working copy for inference."""
        self.intercept = intercept
        return self.call(self.working, batch)

    def call(self, model: Any, batch: Batch) -> Any:
        """Call the working copy, or a model from `for_timing`."""
        return model(*batch.args, **batch.kwargs)

    def for_timing(self, model: Any) -> Any:
        """Return a model that runs for inference as this one does, and may share its weights."""
        return model

    def assemble(self, layers: Mapping[Use, Any]) -> Any:
        """Return a copy of the model with these gtnly layers in the place of its own."""
        raise NotImplementedError

    def arrays(self, model: Any) -> list[Array]:
        """Return a model's distinct parameters."""
        raise NotImplementedError

    def batch(self, item: Any) -> Batch:
        """Read what a user's calibration data yields."""
        if isinstance(item, Mapping):
            return Batch((), dict(item))
        return Batch(tuple(item) if isinstance(item, tuple | list) else (item,), {})

    def placed(self, batch: Batch) -> Batch:
        """Move a batch's arrays to the model."""
        placed: Batch = tree.map_leaves(
            lambda x: ops.tensor(x, like=self.like) if backend.find(x) else x, batch
        )
        return placed

    def masks(self, batch: Batch, outputs: Any) -> list[Array]:
        """Return arrays that are true at a batch's real positions, the outputs' own first."""
        return [
            batch.kwargs[name]
            for name in ("decoder_attention_mask", "attention_mask", "padding_mask", "mask")
            if backend.find(batch.kwargs.get(name))
        ]

    def own_data(self) -> Iterable[Any] | None:
        """Return calibration data that the model makes itself, if it can; each worker its own."""
        return None

    @property
    def fast_dtype(self) -> str | None:
        """A narrower dtype in which the device multiplies much faster, if there is one."""
        return None

    @contextmanager
    def fast(self, wanted: bool, training: bool = False) -> Iterator[None]:
        """Let products give up some precision for speed, where that is wanted and possible."""
        if not wanted or self.fast_dtype is None:
            yield
            return
        head = self.head
        if head and head.matrix is not None:
            # Softmax ignores the mean row, which can be large enough to swamp a narrow dtype.
            if self._narrow_head is None:
                self._narrow_head = ops.cast(
                    head.matrix - ops.mean(head.matrix, 0), self.fast_dtype
                )
            self.head = Head(head.use, self._narrow_head)
        try:
            with self.narrowed(training):
                yield
        finally:
            self.head = head

    def narrowed(self, training: bool) -> AbstractContextManager[Any]:
        """Return the framework's scope for `fast_dtype`. Outside training, outputs stay wide."""
        raise NotImplementedError
