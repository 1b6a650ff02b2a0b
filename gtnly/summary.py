"""The table that `print(model)` shows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def summary(model: Any) -> str:
    """Return a line for each module, with its shapes and its number of parameters."""
    rows = list(_rows(model, "", "", set()))
    if len(rows) == 1:
        return f"{rows[0][0]}, {rows[0][1]} parameters"
    rows[0] = rows[0][0], rows[0][1] + " parameters"
    left, right = max(len(text) for text, _ in rows), len(f"{model.num_parameters():,}")
    return "\n".join(f"{text:<{left}}  {count:>{right}}".rstrip() for text, count in rows)


def _rows(module: Any, head: str, indent: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    text = f"{head}{type(module).__name__} {module.describe()}".rstrip()
    if id(module) in seen:
        yield f"{text} (shared)", ""
        return
    seen.add(id(module))
    count = module.num_parameters()
    yield text + " (frozen)" * bool(count and module.frozen), f"{count:,}"
    children = module.children()
    for i, (path, child) in enumerate(children.items(), 1):
        branch, trunk = ("└─ ", "   ") if i == len(children) else ("├─ ", "│  ")
        yield from _rows(child, f"{indent}{branch}{path}: ", indent + trunk, seen)
