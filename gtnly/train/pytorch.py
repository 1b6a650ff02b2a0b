"""The PyTorch trainer: replay for small steps, whose time would go to autograd's bookkeeping.

On request a step goes to `torch.compile` instead, which on a GPU replays it as a CUDA graph.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import torch

from gtnly.backend import Array
from gtnly.backend.base import setting
from gtnly.backend.pytorch.modes import tracing
from gtnly.train.trainer import Step, Steps, Trainer, Work

#: With more numbers than this in the weights and a batch, PyTorch's fused kernels gain more.
_SMALL = 2**19


class PyTorchTrainer(Trainer):
    has_compiler = True

    def compile(
        self, step: Step, state: Sequence[Array], example: Sequence[Array], capacity: int
    ) -> Steps:
        if self.jit and self.alone:
            return self.repeated(_jitted(step, [*state, *example], graphs=state[0].is_cuda))
        if not self.alone or sum(x.numel() for x in (state[0], *example)) > _SMALL:
            return self.repeated(step)
        with torch.no_grad():
            replay = super().compile(step, state, example, capacity)

        def steps(state: Sequence[Array], work: Work) -> tuple[Sequence[Array], Array]:
            with torch.inference_mode():
                state, scores = replay(state, work)
            return [x.clone() for x in state], scores  # autograd refuses inference tensors

        return steps

    def on_replica(self, function: Step, variant: Hashable) -> Step:
        def jitted(*arguments: Array) -> Sequence[Array]:
            key = variant, *((x.shape, x.dtype) for x in arguments)
            if key not in self._parts:
                self._parts[key] = _jitted(function, arguments, graphs=False)
            return self._parts[key](*arguments)

        return jitted if self.jit else function


def _jitted(function: Step, example: Sequence[Array], graphs: bool) -> Step:
    """Trace a function to torch's own operations, its backward pass included, and compile those."""
    from torch.fx.experimental.proxy_tensor import make_fx  # slow to import

    with setting(tracing, True):
        traced = make_fx(lambda *arguments: function(*arguments))(*(x.detach() for x in example))
    mode = "reduce-overhead" if graphs else None
    compiled: Step = torch.compile(traced, fullgraph=True, dynamic=False, mode=mode)

    def replayed(*arguments: Array) -> list[Array]:
        torch.compiler.cudagraph_mark_step_begin()
        return [x.clone() for x in compiled(*arguments)]  # the next replay overwrites its outputs

    return replayed if graphs else compiled


TRAINER = PyTorchTrainer
