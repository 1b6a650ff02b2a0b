"""The graph of time: each step hears the earlier ones, more faintly the older they are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gtnly import checks, ops
from gtnly.backend import Array
from gtnly.contract import Kernel
from gtnly.module import Parameter
from gtnly.operators.base import Operator

#: Up to this many steps the matrix is built. Longer sequences are taken in blocks.
_SHORT, _BLOCK = 128, 32
#: Weights below exp(-46) ≈ 1e-20 are zero, because subnormal numbers slow arithmetic a hundredfold.
_FLOOR = -46.0


class TimeDecay(Operator):
    """The shift with ``S[i, j] = decay ** (i - j)`` for ``i >= j``, and zero above the diagonal.

    Time and memory are linear in the number of steps.

    Parameters
    ----------
    steps : int
    decay : float in [0, 1]
    diagonal : bool
        With False, the paper's strictly lower triangular matrix, which hides the newest step
        and so needs a skip connection.
    trainable : bool
        Whether the decay is learned. It then stays inside (0, 1).

    Examples
    --------
    >>> np.asarray(gt.TimeDecay(3, 0.5))
    array([[1.  , 0.  , 0.  ],
           [0.5 , 1.  , 0.  ],
           [0.25, 0.5 , 1.  ]], dtype=float32)
    """

    derived = ("lags",)
    #: The decay's logit if it is learned; else its matrix, or for many steps its logarithm.
    weight: Array

    def __init__(
        self, steps: int, decay: float = 0.9, *, diagonal: bool = True, trainable: bool = False
    ) -> None:
        steps = checks.count(steps, "steps")
        decay = checks.number(decay, "decay", "(0, 1)" if trainable else "[0, 1]")
        self.shape = steps, steps
        self.initial_decay, self.diagonal, self.trainable = decay, bool(diagonal), bool(trainable)
        self.kernel = None if steps <= _SHORT else Kernel("columns", 1.5 * steps)
        positions = np.arange(_BLOCK if self.kernel else steps)
        lags = positions[:, None] - positions
        if trainable or self.kernel:
            self.lags = ops.tensor(lags, "int32")
        if trainable:
            self.weight = Parameter(math.log(decay / (1 - decay)))
        elif self.kernel:
            self.weight = ops.tensor(math.log(decay) if decay else 2 * _FLOOR)
        else:
            powers = np.tril(decay ** np.abs(lags), 0 if diagonal else -1)
            self.weight = ops.tensor(np.where(powers > math.exp(_FLOOR), powers, 0))

    @property
    def decay(self) -> float:
        """The decay as it is now."""
        if not self.trainable:
            return self.initial_decay
        return float(ops.to_numpy(ops.sigmoid(self.weight)))

    def _log_decay(self) -> Array:
        return -ops.softplus(-self.weight) if self.trainable else self.weight

    def _powers(self, log_decay: Array, lags: Array, first: int) -> Array:
        """Return ``decay ** lags`` where the lag is at least `first`, and zero elsewhere."""
        exponents = ops.multiply(ops.relu(ops.cast_like(lags, log_decay)), log_decay)
        kept = ops.greater(lags, first - 1) & ops.greater(exponents, _FLOOR)
        return ops.where(kept, ops.exp(exponents), 0.0)

    def matrix(self) -> Array:
        if self.kernel:
            return super().matrix()
        if self.trainable:
            return self._powers(self._log_decay(), self.lags, 0 if self.diagonal else 1)
        return self.weight

    def multiply(self, x: Array, transposed: bool = False) -> Array:
        x, log_decay = ops.cast_like(x, self.weight), self._log_decay()
        y = self._scan(ops.flip(x, 0) if transposed else x, log_decay)
        if not self.diagonal:
            y = ops.multiply(_delayed(y), ops.cast_like(ops.exp(log_decay), y))
        return ops.flip(y, 0) if transposed else y

    def _scan(self, x: Array, log_decay: Array) -> Array:
        """Solve ``y[t] = decay * y[t - 1] + x[t]`` within blocks, then across their last rows."""
        steps, columns = int(x.shape[0]), ops.shape(x)[1]
        blocks = -(-steps // _BLOCK)
        x = ops.reshape(ops.pad(x, 0, after=blocks * _BLOCK - steps), (blocks, _BLOCK, columns))
        y = ops.matmul(self._powers(log_decay, self.lags, 0), x)
        if blocks > 1:
            carried = _delayed(self._scan(y[:, -1], log_decay * _BLOCK))
            fading = self._powers(log_decay, self.lags[:, :1] + 1, 0)
            y = ops.add(y, ops.cast_like(ops.multiply(fading, carried[:, None]), y))
        return ops.narrow(ops.reshape(y, (blocks * _BLOCK, columns)), 0, 0, steps)

    def describe(self) -> str:
        return f"{super().describe()}, decay {self.decay:.3g}"

    def config(self) -> dict[str, Any]:
        flags = {"diagonal": self.diagonal, "trainable": self.trainable}
        return {"steps": self.shape[0], "decay": self.initial_decay, **flags}


def _delayed(x: Array) -> Array:
    return ops.pad(ops.narrow(x, 0, 0, x.shape[0] - 1), 0, before=1)
