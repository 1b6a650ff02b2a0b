"""The Tucker Tensor Layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.module import Assembled
from gtnly.nn.activations import ActivationLike
from gtnly.nn.gtn import Linear
from gtnly.operators import Tucker
from gtnly.ranks import Rank


class TuckerTensorLayer(Assembled):
    """A dense layer on a tensor, with a factor for each of its modes (Calvi et al., 2019).

    `gt.models.ModeGradients` shows which modes are being learned.

    Parameters
    ----------
    modes : dict or sequence of int
        The sizes of the input's last axes, maybe by name.
    out_size : int
    rank, keep
        As in `gt.Tucker`: the output's rank comes first.
    activation : str or callable, optional

    Examples
    --------
    >>> layer = gt.nn.TuckerTensorLayer({"row": 28, "column": 28}, 300, rank=5)
    >>> layer(gt.ops.tensor(np.ones((2, 28, 28)))).shape, layer.factors["row"].shape
    ((2, 300), (28, 5))
    """

    def __init__(
        self,
        modes: Mapping[str, int] | Sequence[int],
        out_size: int,
        rank: Rank | None = None,
        *,
        keep: float | None = None,
        activation: ActivationLike = None,
    ) -> None:
        named = isinstance(modes, Mapping)
        self.sizes = checks.counts(modes.values() if isinstance(modes, Mapping) else modes, "modes")
        self.names = [str(x) if named else f"mode {n}" for n, x in enumerate(modes, 1)]
        if "output" in self.names:
            raise ValueError("The name 'output' is taken by the layer's own last mode.")
        self.linear = Linear(
            Tucker(self.sizes, (out_size,), rank, keep=keep), activation=activation
        )

    @property
    def factors(self) -> dict[str, Array]:
        """Each mode's factor (size, rank), and last the ``"output"``'s."""
        output, _, *inputs = self.linear.operator.parameters().values()
        return dict(zip([*self.names, "output"], [*inputs, output], strict=True))

    def forward(self, x: Array) -> Array:
        if tuple(x.shape[-len(self.sizes) :]) != self.sizes:
            raise ValueError(
                f"TuckerTensorLayer expects last axes of {self.sizes}; got {tuple(x.shape)}."
            )
        leading = ops.shape(x)[: -len(self.sizes)]
        return self.linear(ops.reshape(x, (*leading, self.linear.operator.shape[1])))

    @property
    def gives_probabilities(self) -> bool:
        return self.linear.gives_probabilities
