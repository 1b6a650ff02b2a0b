"""Match nodes by their names, which stay as they were typed."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from gtnly.data.files import distinct
from gtnly.forecast.options import listing


class Names:
    """Finds nodes by name: exactly, or else in any letter case and encoding of accents."""

    def __init__(self, nodes: list[str]) -> None:
        self.nodes = nodes
        self.places = {_key(name): n for n, name in enumerate(nodes)}
        self.places |= {name: n for n, name in enumerate(nodes)}

    def __call__(self, names: Any) -> np.ndarray:
        """Return each name's place, or -1."""
        codes, texts = distinct(pd.Series(names, dtype=object))
        places = [self.places.get(x, self.places.get(_key(x), -1)) for x in texts]
        return np.array(places, int)[codes]

    def of_readings(self, names: Any) -> np.ndarray:
        """Return the places of names that must all be nodes."""
        places = self(names)
        if (places < 0).any():
            unknown = pd.unique(np.asarray(names, object)[places < 0])
            raise ValueError(
                f"The forecaster was not fitted to {listing(unknown)}. Its nodes are "
                f"{listing(self.nodes)}."
            )
        return places

    def rows_for(self, names: Any) -> np.ndarray:
        """Return where each node is among a graph's names, which may include others."""
        places = self(names)
        counts = np.bincount(places[places >= 0], minlength=len(self.nodes))
        for how, wrong in (("lacks", counts == 0), ("repeats", counts > 1)):
            if wrong.any():
                odd = listing(np.array(self.nodes)[wrong].tolist())
                raise ValueError(f"The graph {how} {odd}. It has {listing(list(names), 5)}.")
        return np.argsort(places, kind="stable")[-len(self.nodes) :]


def of_rows(
    names: pd.Series, when: pd.Index, earlier: list[str] | None
) -> tuple[list[str], np.ndarray]:
    """Return a long table's nodes, sorted unless there are `earlier` ones, and each row's place."""
    codes, texts = distinct(names)
    if (texts == "").any():
        raise ValueError(f"The row for {when[(texts == '')[codes]][0]} has no node.")
    if earlier:
        return earlier, Names(earlier).of_readings(texts)[codes]
    # Spellings that differ only in case are one node, unless they have readings at one time.
    folded = texts.map(_key)
    if folded.nunique() < texts.nunique():
        keys = pd.DataFrame({"time": when, "text": texts[codes], "folded": folded[codes]})
        if not keys.drop_duplicates().duplicated(["time", "folded"]).any():
            by_use = np.argsort(np.bincount(codes), kind="stable")
            texts = folded.map(dict(zip(folded[by_use], texts[by_use], strict=True)))
    nodes = sorted(set(texts), key=_naturally)
    return nodes, Names(nodes)(texts)[codes]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())


def _naturally(name: str) -> tuple[list[str], str]:
    """Sort the numbers in a name by their values."""
    pieces = re.split(r"(\d+)", name.casefold())
    return [x.zfill(40) if n % 2 else x for n, x in enumerate(pieces)], name
