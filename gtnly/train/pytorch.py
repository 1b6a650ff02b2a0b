"""The PyTorch trainer: replay for small steps, whose time would go to autograd's bookkeeping."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from gtnly.backend import Array
from gtnly.train.trainer import Step, Steps, Trainer, repeated

#: With more numbers than this in the weights and a batch, PyTorch's fused kernels gain more.
_SMALL = 2**19


class PyTorchTrainer(Trainer):
    def compile(
        self, step: Step, state: Sequence[Array], stacked: Sequence[Array], capacity: int
    ) -> Steps:
        if state[0].numel() + sum(x[0].numel() for x in stacked) > _SMALL:
            return repeated(step)
        with torch.no_grad():
            replay = super().compile(step, state, stacked, capacity)

        def steps(
            state: Sequence[Array], stacked: Sequence[Array]
        ) -> tuple[Sequence[Array], Array]:
            with torch.inference_mode():
                state, scores = replay(state, stacked)
            return [x.clone() for x in state], scores  # autograd refuses inference tensors

        return steps


TRAINER = PyTorchTrainer
