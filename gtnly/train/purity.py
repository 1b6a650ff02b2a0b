"""Decide whether a training step may be recorded once and repeated.

That is right only if its Python code would do the same at every step. gtnly's own code does. A
user's does if it assigns no attribute or global, and reads only arrays, plain settings and the
array libraries. Anything else, such as `random`, `print` or a list to append to, must really run.
"""

from __future__ import annotations

import builtins
import dis
import functools
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from gtnly import backend, tree
from gtnly.module import Module, is_array, is_builtin

_PLAIN = (bool, int, float, str, bytes, type(None), type(...), slice, range, np.generic, np.dtype)
_LIBRARIES = ("gtnly", "tensorly", "math", "numpy", "torch", "tensorflow")
_BUILTINS = (
    *("abs", "all", "any", "bool", "dict", "enumerate", "float", "int", "isinstance", "len"),
    *("list", "max", "min", "range", "reversed", "sum", "super", "tuple", "zip"),
    *("TypeError", "ValueError"),
)
_WRITES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_", "IMPORT_")
_MUTATORS = ("append", "extend", "insert", "pop", "update", "setdefault", "clear", "fill")
#: Parts of attribute names that give away randomness, a side effect or a way out to the host.
_SUSPECT = (
    *("rand", "dropout", "bernoulli", "normal", "uniform", "nomial", "poisson", "gumbel", "seed"),
    *("print", "assign", "save", "load"),
)


class Fingerprint:
    """Everything besides the weights on which a step depends, to tell when it has changed.

    `pure` is false if that cannot be known.
    """

    def __init__(self, model: Module, functions: Iterable[Any]) -> None:
        self._weights = {id(x) for x in model.parameters(trainable=True).values()}
        self._seen: dict[int, Any] = {}  # holds each object, so that its id stays its own
        self.values: list[Any] = []
        self.pure = True
        for value in (model, *functions):
            self._visit(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self.values == other.values

    __hash__ = None  # type: ignore[assignment]

    def _visit(self, value: Any) -> None:
        for path, leaf in tree.leaves(value):
            if isinstance(leaf, _PLAIN):
                self.values.append((path, repr(leaf)))
            elif id(leaf) not in self._weights:
                self.values.append((path, id(leaf)))
                if id(leaf) not in self._seen:
                    self._seen[id(leaf)] = leaf
                    self._inspect(leaf)

    def _inspect(self, value: Any) -> None:
        if isinstance(value, Module):
            skipped = ("training", "noise", "_planned", "_planner")  # set by fit, or derived
            self._visit({k: x for k, x in vars(value).items() if k not in skipped})
            for kind in type(value).__mro__[:-1]:
                if not is_builtin(kind):
                    self._visit(
                        {k: x for k, x in vars(kind).items() if k == "__call__" or k[:2] != "__"}
                    )
        elif isinstance(value, ModuleType):
            package, *inner = value.__name__.split(".")
            self.pure &= package in _LIBRARIES and "random" not in inner
        elif isinstance(value, functools.partial):
            self._visit([value.func, value.args, value.keywords])
        elif isinstance(value, MethodType):
            self._visit([value.__self__, value.__func__])
        elif isinstance(value, property | staticmethod):
            self._visit(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, FunctionType) and not is_builtin(value):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            self._visit([value.__defaults__, value.__kwdefaults__, cells])
            self._read(value.__code__, value.__globals__)
        elif isinstance(value, type):
            self.pure &= issubclass(value, Module) or value.__name__ in _BUILTINS
        elif is_array(value):
            self.values.append(backend.of(value).mutable and object())  # it may have changed
        elif not is_builtin(value):
            self.pure &= any(value is getattr(builtins, name) for name in _BUILTINS)

    def _read(self, code: CodeType, scope: dict[str, Any]) -> None:
        for instruction in dis.get_instructions(code):
            operation, name = instruction.opname, instruction.argval
            if operation.startswith(_WRITES) or (
                operation == "STORE_DEREF" and name in code.co_freevars
            ):
                self.pure = False
            elif operation == "LOAD_GLOBAL":
                self._visit(scope.get(name, getattr(builtins, name, None)))
            elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
                self.pure &= not self._is_suspect(name)
            elif isinstance(name, CodeType):
                self._read(name, scope)

    def _is_suspect(self, name: str) -> bool:
        if any(name in vars(x) for x in self._seen.values() if isinstance(x, Module)):
            return False  # a module's own attribute, which is visited
        mutates = name in _MUTATORS or name.endswith("_")
        return mutates or any(part in name.lower() for part in _SUSPECT)
