"""The TensorFlow trainer: many steps in one call, compiled by XLA where that pays."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import tensorflow as tf

from gtnly import ops
from gtnly.backend import Array
from gtnly.train.trainer import Step, Steps, Trainer, Work

#: Operations that XLA lacks, runs slowly on a CPU, or whose indices it would not check.
_NOT_FOR_XLA = ("Sparse", "Conv", "Gather", "Segment", "PyFunc")
#: On a CPU, XLA gains only where a step's time would go to launching small kernels. Past this
#: many numbers in the weights and a batch, or this many operations, TensorFlow's own are faster.
_SMALL, _SHORT = 2**18, 1500


class TensorFlowTrainer(Trainer):
    has_compiler = True

    def compile(
        self, step: Step, state: Sequence[Array], example: Sequence[Array], capacity: int
    ) -> Steps:
        forced = self.jit and self.alone  # XLA cannot span devices
        traced = tf.function(step, autograph=False, jit_compile=forced or None)
        one = traced.get_concrete_function(*state, *example)
        kinds = [operation.type for operation in one.graph.get_operations()]
        small = sum(math.prod(x.shape) for x in (state[0], *example)) <= _SMALL
        pays = (small or self.backend.accelerated(state[0])) and len(kinds) <= _SHORT
        suits = not any(word in kind for kind in set(kinds) for word in _NOT_FOR_XLA)
        xla = forced or (pays and suits and self.alone)

        def loop(state: list[Array], work: Work, count: Array) -> Array:
            def body(i: Array, state: list[Array], scores: Array) -> tuple[Array, ...]:
                *state, score = one(*state, *work.arguments(self.backend, i))
                return tf.add(i, 1), state, tf.tensor_scatter_nd_update(scores, [[i]], [score])

            score = one.outputs[-1]
            start = tf.constant(0), state, tf.zeros([capacity, *score.shape], score.dtype)
            return tf.while_loop(lambda i, *_: tf.less(i, count), body, start)[1:]

        compiled = tf.function(loop, autograph=False, jit_compile=xla)

        def steps(state: Sequence[Array], work: Work) -> tuple[Sequence[Array], Array]:
            nonlocal compiled
            count = work.scalars[0].shape[0]
            if count < capacity:  # XLA would compile again for other shapes
                rows, *scalars = (
                    ops.pad(x, 0, after=capacity - count) for x in (work.rows, *work.scalars)
                )
                work = Work(work.sources, rows, scalars)
            try:
                state, scores = compiled(list(state), work, tf.constant(count))
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
                if forced or not xla:
                    raise
                compiled = tf.function(loop, autograph=False)  # the user's code is beyond XLA
                state, scores = compiled(list(state), work, tf.constant(count))
            return state, scores.numpy()[:count]

        return steps

    def on_replica(self, function: Step, variant: Hashable) -> Step:
        if self.jit and variant not in self._parts:
            self._parts[variant] = tf.function(function, autograph=False, jit_compile=True)
        return self._parts.get(variant, function)


TRAINER = TensorFlowTrainer
