"""The TensorFlow trainer: many steps in one call, compiled by XLA where it has every kernel."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from gtnly import ops
from gtnly.backend import Array
from gtnly.train.trainer import Step, Steps, Trainer, Work

#: Operations that XLA lacks, or whose indices it would not check.
_NOT_FOR_XLA = ("Sparse", "Gather", "Segment", "PyFunc")


class TensorFlowTrainer(Trainer):
    mutable_arrays = False

    def compile(
        self, step: Step, state: Sequence[Array], example: Sequence[Array], capacity: int
    ) -> Steps:
        one = tf.function(step, autograph=False).get_concrete_function(*state, *example)
        kinds = {operation.type for operation in one.graph.get_operations()}
        xla = not any(word in kind for kind in kinds for word in _NOT_FOR_XLA)

        @tf.function(autograph=False, jit_compile=xla)
        def loop(state: list[Array], work: Work, count: Array) -> Array:
            def body(i: Array, state: list[Array], scores: Array) -> tuple[Array, ...]:
                *state, score = one(*state, *work.arguments(self.backend, i))
                return tf.add(i, 1), state, tf.tensor_scatter_nd_update(scores, [[i]], [score])

            score = one.outputs[-1]
            start = tf.constant(0), state, tf.zeros([capacity, *score.shape], score.dtype)
            return tf.while_loop(lambda i, *_: tf.less(i, count), body, start)[1:]

        def steps(state: Sequence[Array], work: Work) -> tuple[Sequence[Array], Array]:
            count = work.scalars[0].shape[0]
            if count < capacity:  # XLA would compile again for other shapes
                rows, *scalars = (
                    ops.pad(x, 0, after=capacity - count) for x in (work.rows, *work.scalars)
                )
                work = Work(work.sources, rows, scalars)
            state, scores = loop(list(state), work, tf.constant(count))
            return state, scores.numpy()[:count]

        return steps


TRAINER = TensorFlowTrainer
