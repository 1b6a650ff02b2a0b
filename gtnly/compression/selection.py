"""Choose layers by patterns of their names."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable

from gtnly.compression.host import Host, Weight


def selected(
    host: Host, include: str | Iterable[str] | None, exclude: str | Iterable[str] | None
) -> tuple[list[Weight], dict[str, str]]:
    """Return the weights to compress, and the reason for each layer that is left out."""
    names = [use.name for weight in host.weights for use in weight.uses] + list(host.skipped)
    wanted = set(names) if include is None else matching(names, include, "include")
    barred = set() if exclude is None else matching(names, exclude, "exclude")
    weights, reasons = [], dict(host.skipped)
    for weight in host.weights:
        own = {use.name for use in weight.uses}
        if own & wanted and not own & barred:
            weights.append(weight)
            continue
        for name in own:
            excluded = "excluded" if name in barred else f"tied to {min(own & barred, default='')}"
            reasons[name] = excluded if own & barred else "not included"
    if not weights:
        why = "; ".join(f"{name}: {reasons[name]}" for name in names if name in wanted)
        raise ValueError(
            f"No layer is left to compress. {why[:400] or 'The model has no weights'}."
        )
    return weights, reasons


def matching(
    names: list[str], patterns: str | Iterable[str], argument: str, thing: str = "layer"
) -> set[str]:
    """Return the layers that a pattern names, or that lie inside a module that it names."""
    found: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"{argument} takes patterns such as 'encoder.*'; got {pattern!r}.")
        forms = pattern, f"{pattern}.*"
        hits = {n for n in names if n == pattern or any(fnmatch.fnmatchcase(n, p) for p in forms)}
        if not hits:
            near = [name for name in names if pattern.strip("*.").lower() in name.lower()] or names
            raise ValueError(
                f"{argument}={pattern!r} matches no {thing}. A pattern covers a whole name, with * "
                f"for any part. The names are like {', '.join(near[:: len(near) // 4 + 1])}."
            )
        found |= hits
    return found
