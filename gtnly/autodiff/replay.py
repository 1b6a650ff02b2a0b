"""Run a function once on the tape, then repeat its primitives without the Python around them.

A small model's training step spends most of its time in layers, checks, dispatch and
differentiation, all of which do the same at every step. The recording is a straight list of the
backend's own calls. Whatever does not depend on the inputs is computed once, and whatever the
outputs do not depend on is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gtnly.autodiff.node import Node, NotReplayableError
from gtnly.autodiff.tape import Tape, ancestors, tape_for, value_of
from gtnly.backend import Array, Backend

Program: TypeAlias = Callable[..., Sequence[Array]]

#: Primitives that write a new array, and can be told to overwrite an argument instead.
_ELEMENTWISE = {"add", "subtract", "multiply", "divide", "negative", "exp", "log", "sqrt", "tanh"}


def record(backend: Backend, function: Program, inputs: Sequence[Array]) -> Program:
    """Return a faster `function`, for inputs with the shapes and dtypes of these.

    Raises `NotReplayableError` if its Python code looks at their values.
    """
    tape = tape_for(backend)
    nodes = [Node(tape, x, "input", (), varies=True) for x in inputs]
    outputs = list(function(*nodes))
    return _write_program(tape, nodes, _tidied(outputs))


def record_passes(
    backend: Backend, function: Callable[..., Array], inputs: Sequence[Array], wanted: Sequence[int]
) -> tuple[Program, Program]:
    """Record a function that returns one array, and the gradients of the `wanted` inputs.

    The first program takes the inputs to the output, and then what the second needs. That takes
    those, and last the output's gradient.
    """
    tape = tape_for(backend)
    nodes = [Node(tape, x, "input", (), varies=True) for x in inputs]
    leaves = dict(zip(wanted, tape.watched([nodes[n] for n in wanted]), strict=True))
    output = function(*(leaves.get(n, node) for n, node in enumerate(nodes)))
    if type(output) is not Node:
        raise NotReplayableError("The result is not one array that follows from the inputs.")
    seed = Node(tape, tape.zeros(output.shape, output), "input", (), varies=True)
    gradients = tape.reverse(output, list(leaves.values()), True, seed) if wanted else []
    if not all(type(x) is Node for x in gradients):
        raise NotReplayableError("A gradient is a constant, which every call would share.")
    output, *gradients = _tidied([output, *gradients])
    known = {node.serial: node for node in (*nodes, *ancestors([output]))}
    later = (node for node in ancestors(gradients) if node.serial not in known)
    read = (x for node in later for x in node.args if type(x) is Node and x.serial in known)
    kept = list({node.serial: node for node in read}.values())
    forward = _write_program(tape, nodes, [output, *kept])
    for node in kept:
        node.args = ()
    return forward, _write_program(tape, [*kept, seed], gradients)


def _tidied(outputs: list[Any]) -> list[Any]:
    for node in ancestors(outputs):
        node.args = tuple(_skip_idle(arg, node.primitive == "reshape") for arg in node.args)
    return [_skip_idle(x, False) for x in outputs]


def _skip_idle(x: Any, reshaped_next: bool) -> Any:
    """Follow a value back past the primitives that change nothing that matters."""
    while type(x) is Node:
        if not x.varies:
            return x.value
        reshape = x.primitive == "reshape" and (reshaped_next or x.shape == x.args[0].shape)
        if not reshape and x.primitive not in ("identity", "stop_gradient"):
            break
        x = x.args[0]
    return x


def _write_program(tape: Tape, inputs: list[Node], outputs: list[Any]) -> Program:
    """Write the nodes out as Python source. It holds generated names only, never values."""
    given = {node.serial for node in inputs}
    nodes = [node for node in ancestors(outputs) if node.serial not in given]
    readers: dict[int, list[Node | None]] = {}
    for reader, args in [*((node, node.args) for node in nodes), (None, outputs)]:
        for arg in args:
            if type(arg) is Node:
                readers.setdefault(arg.serial, []).append(reader)

    scope: dict[str, Any] = {}

    def name(x: Any) -> str:
        if type(x) is Node:
            return f"v{x.serial}"
        scope[f"c{len(scope)}"] = x
        return f"c{len(scope) - 1}"

    lines = [f"def program({', '.join(map(name, inputs))}):"]
    for node in nodes:
        args = node.args
        if node.primitive in _ELEMENTWISE and node.dtype in tape.floats:
            args = tuple(_as_array(tape, arg, node) for arg in args)
        words = list(map(name, args))
        last_read = {
            name(arg): arg for arg in args if type(arg) is Node and readers[arg.serial][-1] is node
        }
        spare = [
            word for word, arg in last_read.items() if _can_overwrite(arg, node, readers, given)
        ]
        words += [f"out={word}" for word in spare[:1]]
        kernel = tape.inner.kernel(node.primitive, *map(value_of, args))
        lines.append(f"{name(node)} = {name(kernel)}({', '.join(words)})")
        lines += [f"del {word}" for word in last_read]
    lines.append(f"return [{', '.join(map(name, outputs))}]")
    exec("\n    ".join(lines), scope)
    program: Program = scope.pop("program")
    return program


def _as_array(tape: Tape, x: Any, like: Node) -> Any:
    """Turn a Python number into an array once, as the backend would at every call."""
    return tape.inner.add(tape.zeros((), like), x) if isinstance(x, int | float) else x


def _can_overwrite(
    x: Node, node: Node, readers: dict[int, list[Node | None]], given: set[int]
) -> bool:
    """Whether `x` fits the node's result, owns its memory, and has no view that outlives it."""
    owners = (*_ELEMENTWISE, "matmul", "sparse_matmul", "concatenate", "tanh_gradient")
    if node.primitive not in _ELEMENTWISE or (x.shape, x.dtype) != (node.shape, node.dtype):
        return False
    if not x.ndim or not all(r is not None and r.primitive in owners for r in readers[x.serial]):
        return False
    while x.serial not in given and x.primitive in ("reshape", "transpose"):
        x = x.args[0]  # the only view of an array has that array's memory to itself
        if len(readers[x.serial]) > 1:
            return False
    return x.serial not in given and x.primitive in owners
