"""One pass over calibration data, to learn how much each layer matters to the model's outputs.

A random direction for the outputs is propagated back. Its gradient at a layer's output shows which
directions count there, and which positions do: padding gets none, however the model masks it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gtnly import backend, ops
from gtnly.autodiff import differentiate
from gtnly.backend import Array
from gtnly.backend.base import DisconnectedError
from gtnly.compression.fitting import Problem
from gtnly.compression.host import Batch, Host, Use, Weight
from gtnly.compression.metrics import MAX_FULL, Metric, Moments, local, spectrum
from gtnly.compression.outputs import along, at_random
from gtnly.compression.student import Call, Student, kept
from gtnly.decompose import run, small
from gtnly.teams import Team

#: The pass ends after this many batches, or multiply-adds once it has a row for each input.
MOST_BATCHES, _WORK = 256, 7e11
#: The most positions that one call of a layer contributes.
_ROWS = 4096


class Sample(NamedTuple):
    """Positions among one call's outputs, and how much each counts."""

    places: np.ndarray
    weights: np.ndarray
    #: How many positions the call had.
    positions: int

    @classmethod
    def even(cls, positions: int) -> Sample:
        """Draw from a call that has no padding."""
        places = np.sort(run.rng().permutation(positions)[:_ROWS])
        return cls(places, np.ones(len(places), "float32"), positions)

    def outputs(self, use: Use, y: Array) -> Array:
        rows = use.rows(local(y))
        return ops.take(rows, ops.tensor(self.places, like=rows))

    def inputs(self, use: Use, x: Array) -> Array:
        if use.is_conv:
            return use.template.patches(local(x), self.places)
        return self.outputs(use, x)

    def weights_for(self, rows: Array) -> Array:
        weights = np.repeat(self.weights, rows.shape[0] // len(self.places))
        return ops.tensor(weights[:, None], like=rows)


class Findings:
    """What the pass gathers for one weight."""

    def __init__(self, weight: Weight, workers: int) -> None:
        self.weight = weight
        rows, columns = weight.shape
        #: Whether the short side is the outputs, whose own moments then give the spectrum.
        self.wide = weight.plain and rows <= min(columns, MAX_FULL)
        centred = weight.plain and weight.uses[0].bias is not None
        full = self.wide or columns <= MAX_FULL
        #: For each use, the moments that weigh the matrix's rows, and those for its short side.
        self.moments = {use: (Moments(self.wide), Moments(full, centred)) for use in weight.uses}
        #: How many rows each worker should gather.
        self.needed = max(4096, 16 * columns) // workers
        self.batches = 0
        #: Whether every position so far has had an effect, so that none was padding.
        self.unpadded = True

    @property
    def rows(self) -> int:
        return min((second.rows for _, second in self.moments.values() if second.rows), default=0)

    def add(self, use: Use, call: Call, gradient: Array, rng: np.random.Generator) -> Sample | None:
        gradient = use.rows(local(gradient))
        norms = small.wide(ops.sum(gradient * gradient, 1))
        places = np.flatnonzero(norms > 1e-14 * norms.max(initial=0))
        if not np.isfinite(norms).all():
            raise ValueError(f"On the calibration data, {use.name}'s gradient is NaN or infinite.")
        live = len(places)
        self.unpadded &= live > 0.99 * len(norms) or (
            use.is_conv and len(use.template.kernel_size) > 1
        )
        places = places if live else np.arange(len(norms))  # it has no effect, but may be asked for
        if not len(places):
            return None
        places = np.sort(rng.permutation(places)[:_ROWS])
        weights = np.sqrt(norms[places] + 1e-300)  # tempered, so that a few do not decide all
        weights = np.minimum(weights / weights.mean(), 10).astype("float32")
        sample = Sample(places, weights, len(norms))
        gradient = ops.take(gradient, ops.tensor(places, like=gradient))
        gradient = gradient * math.sqrt(live / len(places))
        first, second = self.moments[use]
        if use.is_embedding:
            tokens = ops.to_numpy(call.x).reshape(-1)[places]
            counts = np.bincount(tokens, minlength=self.weight.shape[0])
            first.products += ops.tensor(counts.astype("float64"), like=gradient)
            second.add(gradient)
        else:
            rows = sample.outputs(use, call.y) if self.wide else sample.inputs(use, call.x)
            first.add(gradient)
            second.add(rows, sample.weights_for(rows))
        return sample

    def pool(self, team: Team, owner: int) -> None:
        """Hand every worker's moments to the one that is to fit this weight."""
        parts = team.gathered((list(self.moments.values()), self.batches), owner)
        if team.rank != owner:
            self.moments = {}
            return
        for pairs, batches in parts[:owner] + parts[owner + 1 :]:
            self.batches += batches
            for own, theirs in zip(chain(*self.moments.values()), chain(*pairs), strict=True):
                own.absorb(theirs)

    def conclude(self, share: float) -> None:
        """Set `outs`, `ins` unless a later pass is to measure it, `energies`, and `trial`.

        That is low-rank factors with this share of the parameters, and their bias.
        """
        pairs = [
            (a.products / self.batches, b.second()) for a, b in self.moments.values() if b.rows
        ]
        sizes = [[float(ops.mean(Metric(x).diagonal)) for x in pair] for pair in pairs]
        if not np.isfinite(sizes).all():
            raise ValueError(f"On the calibration data, {self.weight.name} meets NaN or infinity.")
        # Tied layers have a pair each. One pair stands for their sum, as nearly as it can.
        first = sum(a * size[1] for (a, _), size in zip(pairs, sizes, strict=True))
        second = sum(b * size[0] for (_, b), size in zip(pairs, sizes, strict=True))
        scale = sum(math.prod(size) for size in sizes)
        unseen = max(self.weight.shape[0] / self.rows - 1, 0) * self.weight.plain
        self.outs = _output_metric(first, 0.1 + unseen)
        self.ins: Metric | None = None
        matrix = local(self.weight.matrix)
        rank = max(1, int(share * self.weight.size / sum(self.weight.shape)))
        use, moments = self.weight.uses[0], self.moments[self.weight.uses[0]][1]
        if self.wide:
            whitened = self.outs.times(ops.transpose(self.outs.times(pairs[0][1], 0.5)), 0.5)
            values, vectors = spectrum(whitened)
            self.energies = small.wide(values) * sizes[0][0]
            left, back = (
                ops.transpose(self.outs.times(ops.transpose(vectors[:, :rank]), p))
                for p in (-0.5, 0.5)
            )
            right = ops.matmul(matrix, back, transpose_a=True)
        else:
            ins = input_metric(second, self.rows)
            problem = Problem(matrix, self.outs, ins)
            self.energies, (left, right) = problem.energies() * scale, problem.low_rank(rank)
            self.ins = None if self.weight.plain else ins
        bias = None
        if moments.centred:  # the bias keeps the mean output
            mean = moments.mean[:, None]
            whole = mean - local(use.bias)[:, None] if self.wide else ops.matmul(matrix, mean)
            inner = ops.matmul(back, whole, True) if self.wide else ops.matmul(right, mean, True)
            bias = local(use.bias) + (whole - ops.matmul(left, inner))[:, 0]
        self.trial: Any = left * 1, right * 1, bias
        self.moments = {}


def _output_metric(second: Array, share: float) -> Metric:
    """Add a share of a typical output's weight to each.

    The mean is not typical where a normalisation scales a dead channel up by hundreds.
    """
    diagonal = small.wide(Metric(second).diagonal)
    typical = 3 * np.median(diagonal[diagonal > 0]) / diagonal.mean() if diagonal.any() else 1
    return Metric.damped(second, 0.1, share * min(float(typical), 1))


def input_metric(second: Array, rows: int) -> Metric:
    """Trust the correlations among inputs only as far as there are rows to show them."""
    return Metric.damped(second, 0.01 + 0.1 * second.shape[0] / rows, 1e-4)


class Survey(NamedTuple):
    #: For the weights that ran, in the order in which they first did.
    findings: dict[Weight, Findings]
    #: For each batch and layer, a `Sample` or None for each call.
    samples: list[dict[Use, list[Sample | None]]]
    #: The multiply-adds of the pass, in the model's own layers.
    work: float
    #: For each of those weights, the worker that fits it, and that alone has its conclusions.
    fitters: dict[Weight, int]

    @property
    def large(self) -> bool:
        """Whether the model is large enough for lower precision to pay."""
        return self.work > 1e11


def survey(host: Host, weights: Sequence[Weight], batches: Iterable[Batch], share: float) -> Survey:
    rng, team = run.rng(), host.team
    owners = {use: weight for weight in weights for use in weight.uses}
    sizes = {use: w.size * (not use.is_embedding) for w in host.weights for use in w.uses}
    if host.head and host.head.matrix is not None:  # its calls are not seen, and take little time
        del sizes[host.head.use]
    findings: dict[Weight, Findings] = {}
    samples: list[dict[Use, list[Sample | None]]] = []
    work = 0.0

    def read(use: Use, n: int, call: Call) -> Any:
        nonlocal work
        work += sizes[use] * use.positions(call.y)
        if use not in owners:
            return None
        found = findings.get(owners[use]) or Findings(owners[use], team.size)
        findings[found.weight] = found
        if found.rows >= found.needed:
            return None
        # Only the side that is measured is copied. The output's shape is always needed.
        blank = ops.broadcast_to(ops.zeros((), call.y), call.y.shape)
        return Call(None, kept(call.y)) if found.wide else Call(kept(call.x), blank)

    for batch in batches:
        with host.fast(work > 1e10):
            outputs, calls = Student().record(host, batch, sizes, read)
            masks = host.masks(batch, outputs)
            del outputs
            calls = {use: listed for use, listed in calls.items() if listed[0] is not None}
            gradients = _gradients(host, batch, calls, masks, rng) if calls else {}
        samples.append({})
        for use in list(calls):
            pairs = zip(calls.pop(use), gradients.pop(use), strict=True)
            samples[-1][use] = [findings[owners[use]].add(use, *pair, rng) for pair in pairs]
        for weight in {owners[use] for use in samples[-1]}:
            findings[weight].batches += 1
        enough = [found.rows >= found.needed for found in findings.values()]
        usable = [found.rows * team.size >= w.shape[1] for w, found in findings.items()]
        spent = work > _WORK * host.pace and sum(usable) >= 0.7 * len(usable)
        if sum(enough) == len(weights) or spent or len(samples) == MOST_BATCHES:
            break
    ran = team.gathered([weights.index(w) for w, found in findings.items() if found.rows])
    fitters = _fitters([weights[n] for n in dict.fromkeys(chain(*ran))], team.size)
    findings = {w: findings.get(w) or Findings(w, team.size) for w in fitters}
    for weight, found in findings.items():
        found.pool(team, fitters[weight])
    for weight, found in findings.items():
        if fitters[weight] == team.rank:
            found.conclude(share)
    return Survey(findings, samples, work, fitters)


def _fitters(weights: Sequence[Weight], workers: int) -> dict[Weight, int]:
    """Give each weight in turn to the least loaded worker, which balances every stage too."""
    loads, fitters = [0] * workers, {}
    for weight in weights:
        fitters[weight] = loads.index(min(loads))
        loads[fitters[weight]] += weight.size + weight.shape[1] ** 2
    return fitters


def _gradients(
    host: Host,
    batch: Batch,
    calls: dict[Use, list[Call]],
    masks: Sequence[Array],
    rng: np.random.Generator,
) -> dict[Use, list[Array]]:
    """Return the gradient at each call's output of the model's outputs in a random direction."""
    zeros = [
        ops.broadcast_to(ops.zeros((), y), y.shape) for listed in calls.values() for _, y in listed
    ]

    def by_use(arrays: Sequence[Array]) -> dict[Use, list[Array]]:
        rest = iter(arrays)
        return {use: [next(rest) for _ in listed] for use, listed in calls.items()}

    def objective(arrays: list[Array]) -> tuple[Array, list[Array]]:
        waiting = by_use(arrays)
        outputs = Student().run(
            host,
            batch,
            lambda use, call: call.y + waiting[use].pop(0) if waiting.get(use) else None,
        )
        return along(outputs, masks, at_random(rng)), []

    try:
        return by_use(differentiate(backend.of(host.like), objective, zeros)[2])
    except DisconnectedError:  # the outputs are detached, so all positions count alike
        return by_use([x + 1 for x in zeros])
