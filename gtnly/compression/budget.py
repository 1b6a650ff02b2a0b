"""Spend one budget of parameters across the layers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gtnly.compression import formats
from gtnly.compression.host import Weight
from gtnly.ranks import UnreachableError

#: Factors with more than this share of the parameters would be no faster than the dense layer.
_MOST = 0.85
#: No layer keeps less than this much of the average share, whatever the estimates say.
_FLOOR = 0.3


class Plan(NamedTuple):
    #: The parameters for each weight's factors. One that is absent stays dense.
    sizes: dict[Weight, int]
    #: The estimated change of the outputs, in no particular unit.
    harm: float


def least(weights: Sequence[Weight], format: str | None, stuck: Sequence[Weight] = ()) -> int:
    """Return the fewest parameters that the weights' layers can have."""
    return sum(w.fixed + (w.size if w in stuck else _lowest(w, format)) for w in weights)


def _lowest(weight: Weight, format: str | None) -> int:
    size = formats.smallest(weight, format)
    return size if size <= _MOST * weight.size else weight.size


def allowed(
    weights: Sequence[Weight], keep: float, format: str | None, stuck: Sequence[Weight] = ()
) -> int:
    """Return the parameters that `keep` leaves for the matrices that are not `stuck`."""
    total, needed = sum(w.size + w.fixed for w in weights), least(weights, format, stuck)
    if (budget := math.floor(keep * total + 1e-6)) < needed:
        names = ", ".join(weight.name for weight in stuck[:3])
        raise UnreachableError(
            f"keep={keep} is out of reach: with every layer at rank 1, the selected layers need "
            f"keep={math.ceil(1e4 * needed / total) / 1e4}."
            + f" Some cannot be compressed, since they never ran: {names}."
            * bool(stuck)
        )
    return budget - sum(w.fixed + w.size * (w in stuck) for w in weights)


def evenly(weights: Sequence[Weight], budget: int, format: str | None) -> Plan:
    """Give every weight about the same share."""
    low, high = 0.0, 1.0

    def at(share: float) -> dict[Weight, int]:
        return {w: max(_lowest(w, format), int(share * w.size)) for w in weights}

    for _ in range(40):
        share = (low + high) / 2
        low, high = (share, high) if sum(at(share).values()) <= budget else (low, share)
    whole = budget >= sum(w.size for w in weights)
    return Plan({w: n for w, n in at(low).items() if n < w.size and not whole}, 0.0)


def spent(energies: Mapping[Weight, np.ndarray], budget: int, format: str | None) -> Plan:
    """Give each weight a size at which a further parameter gains the same everywhere.

    `energies` has what each rank of a low-rank fit takes off the model's error.
    """
    total = sum(weight.size for weight in energies)
    if budget >= total:
        return Plan({}, 0.0)
    for floor in (_FLOOR * budget / total, 0):
        options = {w: _options(w, values, format, floor) for w, values in energies.items()}
        if sum(int(sizes[0]) for sizes, _ in options.values()) <= budget:
            break

    def at(price: float) -> dict[Weight, int]:
        return {w: int(np.argmin(harms + price * sizes)) for w, (sizes, harms) in options.items()}

    def cost(picks: Mapping[Weight, int]) -> int:
        return sum(int(options[w][0][n]) for w, n in picks.items())

    low, high = -100.0, 100.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (low, middle) if cost(at(math.exp(middle))) <= budget else (middle, high)
    picks = at(math.exp(high))
    left = budget - cost(picks)
    while offers := [  # a layer that just missed staying dense leaves much unspent
        ((harms[n] - harms[n + 1]) / (sizes[n + 1] - sizes[n]), sizes[n + 1] - sizes[n], weight)
        for weight, (sizes, harms) in options.items()
        if (n := picks[weight]) + 1 < len(sizes) and sizes[n + 1] - sizes[n] <= left
    ]:
        _, step, weight = max(offers, key=lambda offer: offer[0])
        picks[weight], left = picks[weight] + 1, left - step
    chosen = {w: int(options[w][0][n]) for w, n in picks.items()}
    harm = sum(float(options[w][1][n]) for w, n in picks.items())
    return Plan({w: size for w, size in chosen.items() if size < w.size}, harm)


def _options(
    weight: Weight, energies: np.ndarray, format: str | None, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sizes that a weight may take, rising to the dense one, and the harm of each."""
    pair, lowest = sum(weight.shape), _lowest(weight, format)
    # Where a format grows by the same amount with each rank, any size between would be wasted.
    even = format != "cp" and formats.at_rank(weight, format, 2).size == 2 * lowest
    step = lowest if even else pair
    sizes = np.append(lowest, step * np.arange(lowest // step + 1, weight.size // step + 1))
    sizes = sizes[(sizes <= _MOST * weight.size) & (sizes >= floor * weight.size)]
    tails = np.append(np.cumsum(energies[::-1])[::-1], np.zeros(min(weight.shape)))
    ranks = (sizes * formats.worth(weight, format)).astype(int) // pair
    return np.append(sizes, weight.size), np.append(tails.take(ranks, mode="clip"), 0)
