"""The one truncation routine: the leading left singular vectors of a mode's unfolding.

It takes the cheapest route that is accurate enough.

- A *sketch* finds a few vectors by subspace iteration, in time linear in the tensor.
- The *Gram* matrix of the short side gives all of them. It squares the singular values, so loses
  those below the square root of the rounding error. If they matter, double precision is next.
- *QR* loses nothing, and is several times slower.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gtnly import linalg
from gtnly.decompose import run, small
from gtnly.decompose.dense import DenseTensor
from gtnly.decompose.small import Matrix

#: Up to this many entries, a plain SVD takes less time than choosing a route.
_TINY = 512
#: A route may leave out this share more energy than the exact SVD does.
_SLACK = 0.005
#: A spectrum has a gap where the energy falls by this factor.
_GAP = 4


class Limit(NamedTuple):
    """How many vectors to take: `rank`, or the fewest that leave out at most `share` of energy.

    Up to `spare` may be left out in order to stop at a gap in the spectrum. What lies below a gap
    is usually noise, which later truncations then need not pay for.
    """

    rank: int | None = None
    share: float = 0.0
    spare: float = 0.0

    def less(self, energy: float) -> Limit:
        """Return what is left of the limit once this much is lost."""
        return Limit(self.rank, max(self.share - energy, 0), max(self.spare - energy, 0))

    def choose(self, energies: np.ndarray, unseen: float) -> tuple[int, float]:
        """Return the rank, and the energy that is left out with what is `unseen`."""
        if self.rank is not None:
            return min(self.rank, len(energies)), unseen + sum(energies[self.rank :].tolist())
        tails = unseen + np.append(np.cumsum(energies[:0:-1])[::-1], 0)
        last = min(int(np.count_nonzero(tails > self.share)), len(energies) - 1)
        gaps = (energies[:last] > _GAP * energies[1 : last + 1]) & (tails[:last] <= self.spare)
        flat = energies[1 : last + 1] < _GAP * energies[last]
        if (gaps & flat).any():
            last = int(np.argmax(gaps & flat))
        return last + 1, float(tails[last])


class Truncation(NamedTuple):
    #: Orthonormal columns, the most important first.
    basis: Matrix
    #: The squared singular value of each.
    energies: np.ndarray
    #: The energy that they leave out. Under a `share`, rounding errors cannot make it more.
    tail: float
    #: The squared singular value of the first vector that was left out, or 0.
    next_energy: float
    #: The tensor in that basis, if the route came by it.
    projection: DenseTensor | None = None

    def project(self, tensor: DenseTensor, mode: int) -> DenseTensor:
        return self.projection or tensor.times(mode, small.adjoint(self.basis))


def truncate(tensor: DenseTensor, mode: int, limit: Limit) -> Truncation:
    """Return the best basis for the vectors along a mode, within a limit."""
    rows = tensor.shape[mode]
    columns = tensor.size // rows
    if tensor.size <= _TINY:
        exact, right = _by_svd(small.unfold(tensor.values(), mode), limit)
        if mode:
            return exact
        return Truncation(*exact[:-1], DenseTensor(right.reshape(-1, *tensor.shape[1:])))
    short = min(rows, columns)
    width = 32 if limit.rank is None else limit.rank + max(6, limit.rank // 4)
    by_gram = short * (tensor.size + 16 * short**2)  # half a square product, and an eigensolver
    # A sketch takes about seven products, and a very thin one is no faster than reading the tensor.
    while 14 * max(width, 24) * (tensor.size + 8 * rows * width) + 3e7 < by_gram:
        if found := _by_sketch(tensor, mode, limit, width):
            return found
        width *= 4
    if rows > columns:
        return _of_tall(tensor, mode, limit)
    for precision in (tensor, tensor.widened())[: 1 + (tensor.eps > 1e-10)]:
        if found := _by_gram(precision, mode, limit):
            return found
    return _by_svd(precision.triangle(mode), limit)[0]


def _by_svd(matrix: Matrix, limit: Limit) -> tuple[Truncation, Matrix]:
    """Also return the matrix in the basis."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    rank, tail = limit.choose(energies := values * values, 0.0)
    found = Truncation(left[:, :rank], energies[:rank], tail, energies[rank] if tail else 0.0)
    return found, values[:rank, None] * right[:rank]


def _by_gram(tensor: DenseTensor, mode: int, limit: Limit) -> Truncation | None:
    """Return None if rounding errors would matter."""
    if limit.rank is None and _SLACK * limit.spare < 32 * tensor.eps * tensor.energy:
        return None
    values, vectors = linalg.eigh(tensor.gram(mode))
    energies = np.maximum(small.wide(values).real[::-1], 0)
    total = float(energies.sum())
    doubt = 16 * tensor.eps * total
    rank, tail = limit.choose(energies, doubt if limit.rank is None else 0.0)
    if limit.rank is not None and rank < len(energies) and _SLACK * (tail - doubt) < rank * doubt:
        # An error of `noise` in the matrix turns a vector by noise / gap, which costs this much.
        noise = 2 * tensor.eps * energies[0]
        excess = np.sum(noise**2 / np.maximum(energies[:rank] - energies[rank], noise + 1e-300))
        if excess > _SLACK * max(tail - doubt, 0) + (32 * tensor.eps) ** 2 * total:
            return None
    basis = np.ascontiguousarray(small.wide(vectors[:, len(energies) - rank :])[:, ::-1])
    return Truncation(basis, energies[:rank], tail, energies[rank : rank + 1].sum())


def _of_tall(tensor: DenseTensor, mode: int, limit: Limit) -> Truncation:
    """Truncate the short side, and carry its vectors over."""
    before, rows, after = small.around(tensor.shape, mode)
    if before > 1 and after > 1:
        tensor, before = tensor.reshaped((before, rows, after)).transposed((1, 0, 2)), 1
    side = int(before == 1)
    matrix = tensor.reshaped((rows, -1) if side else (-1, rows))
    found = truncate(matrix, side, limit)
    image = found.project(matrix, side).values()
    return found._replace(
        basis=small.orthonormal(small.wide(image if side else image.T)), projection=None
    )


def _by_sketch(tensor: DenseTensor, mode: int, limit: Limit, width: int) -> Truncation | None:
    """Iterate on `width` vectors until the tail stops falling. Return None if they are too few."""
    start = run.rng().standard_normal((width, tensor.shape[mode]))
    sketch, previous = tensor.times(mode, start), math.inf
    doubt = 16 * tensor.eps * tensor.energy
    for _ in range(30):
        basis = small.orthonormal(tensor.cross(mode, sketch))
        sketch = tensor.times(mode, small.adjoint(basis))
        missed = tensor.energy - sketch.energy + doubt
        if _SLACK * max(missed, limit.share) < 2 * doubt:
            missed = tensor.missed(mode, basis, sketch)
        if limit.rank is None and missed > 4 * limit.spare:
            return None
        inner = truncate(sketch, mode, limit.less(missed))
        tail = missed + inner.tail
        score = missed if limit.rank is None else tail
        if previous - score <= 3 * _SLACK * score or score <= 4 * tensor.eps * doubt:
            break
        previous = score
    if limit.rank is None and (tail > limit.spare or 5 * len(inner.energies) > 4 * width):
        return None
    return inner._replace(
        basis=basis @ inner.basis, tail=tail, projection=inner.project(sketch, mode)
    )
