"""The PyTorch trainer: replay for small steps, whose time would go to autograd's bookkeeping."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from gtnly.backend import Array
from gtnly.train.trainer import Step, Steps, Trainer, Work

#: With more numbers than this in the weights and a batch, PyTorch's fused kernels gain more.
_SMALL = 2**19


class PyTorchTrainer(Trainer):
    def compile(
        self, step: Step, state: Sequence[Array], example: Sequence[Array], capacity: int
    ) -> Steps:
        if sum(x.numel() for x in (state[0], *example)) > _SMALL:
            return self.repeated(step)
        with torch.no_grad():
            replay = super().compile(step, state, example, capacity)

        def steps(state: Sequence[Array], work: Work) -> tuple[Sequence[Array], Array]:
            with torch.inference_mode():
                state, scores = replay(state, work)
            return [x.clone() for x in state], scores  # autograd refuses inference tensors

        return steps


TRAINER = PyTorchTrainer
