"""The ways to run one pairwise contraction as a matrix product, and what each costs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from gtnly.contract.costs import Machine
from gtnly.contract.network import BATCH, Kernel, Labels

#: Merged cores that are remembered are taken to serve this many calls before a weight changes.
REUSES = 64
#: The kernel that replaces a matrix's rows, the output labels, by the wanted ones.
LOOKUP = "rows"


class Sizes(dict[str, int]):
    """The size of each label, and the machine whose costs apply."""

    def __init__(self, sizes: dict[str, int], machine: Machine) -> None:
        super().__init__(sizes)
        self.machine = machine

    def of(self, labels: Labels | Set[str]) -> int:
        total = 1
        for label in labels:
            total *= self[label]
        return total


class Term(NamedTuple):
    """An array, and the order in which its labels lie in memory."""

    name: str
    labels: Labels

    @property
    def is_merged(self) -> bool:
        """Whether it is several cores, which are named like ``G1:3``."""
        return ":" in self.name


class Operand(NamedTuple):
    """A term, seen with one axis for each group of labels."""

    term: Term
    groups: tuple[Labels, ...]
    transposed: bool = False

    @property
    def order(self) -> Labels:
        return sum(self.groups, ())


class Product(NamedTuple):
    """``result = left @ right``. Without `right`, a kernel or `LOOKUP` acts on `left`."""

    result: Term
    left: Operand
    right: Operand | None
    cost: float
    kernel: str = ""
    #: Whether the operands are multiplied element by element instead.
    broadcast: bool = False


def copy_cost(labels: Labels, order: Labels, sizes: Sizes) -> float:
    if labels == order:
        return 0.0
    run = 1
    for old, new in zip(reversed(labels), reversed(order), strict=True):
        if old != new:
            break
        run *= sizes[old]
    # Without runs the copy gathers along the new last axis, which is slower still if that is short.
    m = sizes.machine
    scattered = m.copy_run / run if run > 1 else m.copy_strided + m.copy_run / sizes[order[-1]]
    return m.call + sizes.of(labels) * (m.copy + scattered)


def _laying_out(operands: Iterable[Operand], sizes: Sizes, reused: bool = False) -> float:
    """Return the cost of copying operands into their layouts. Merged cores may be `reused`."""
    return sum(
        copy_cost(x.term.labels, x.order, sizes) / (REUSES if reused and x.term.is_merged else 1)
        for x in operands
    )


def _matrix(term: Term, stack: Labels, rows: Labels, columns: Labels) -> Operand:
    """See a term as matrices, through a transpose where that spares a copy or makes it cheaper."""
    lead = (stack,) if stack else ()
    if rows and columns and term.labels[-1] == rows[-1]:
        return Operand(term, (*lead, columns, rows), transposed=True)
    return Operand(term, (*lead, rows, columns))


def _product(name: str, left: Operand, right: Operand, sizes: Sizes) -> Product:
    rows, inner = left.groups[-2:][:: -1 if left.transposed else 1]
    columns = right.groups[-2 if right.transposed else -1]
    stack = right.groups[0] if len(right.groups) == 3 else ()
    cost = sizes.machine.matmul(*map(sizes.of, (stack, rows, inner, columns)))
    cost += _laying_out((left, right), sizes, reused=name == "x" and sizes.machine.remembers)
    return Product(Term(name, stack + rows + columns), left, right, cost)


def _split(a: Term, b: Term, keep: Set[str]) -> tuple[Labels, Labels, Labels, Labels]:
    """Sort labels into those both keep, those summed, those of `a` alone and those of `b` alone."""
    shared = [label for label in a.labels if label in b.labels]
    return (
        tuple(label for label in shared if label in keep),
        tuple(label for label in shared if label not in keep),
        tuple(label for label in a.labels if label not in shared),
        tuple(label for label in b.labels if label not in shared),
    )


def _sorted(labels: Labels, order: Labels, others_first: bool) -> Labels:
    """Put labels in the given order, with those it lacks at one end."""
    known = tuple(label for label in order if label in labels)
    others = tuple(label for label in labels if label not in order)
    return others + known if others_first else known + others


def merge(name: str, a: Term, b: Term, keep: Set[str], sizes: Sizes, order: Labels) -> Product:
    """Contract two cores. Sorting by `order` now makes a later copy of the result cheaper."""
    both, summed, rows, columns = _split(a, b, keep)
    rows, columns = (
        _sorted(rows, order, others_first=True),
        _sorted(columns, order, others_first=False),
    )
    if not summed and BATCH not in both and sizes.of(both) >= min(8, sizes.of(columns)):
        # A Khatri-Rao product runs fastest along the shared axis, where factors have it anyway.
        left, right = Operand(a, (rows, (), both)), Operand(b, ((), columns, both))
        result = Term(name, rows + columns + both)
        cost = sizes.machine.call + sizes.of(result.labels) * sizes.machine.copy
        return Product(
            result, left, right, cost + _laying_out((left, right), sizes), broadcast=True
        )
    return _product(name, _matrix(a, both, rows, summed), _matrix(b, both, summed, columns), sizes)


def _free_orders(free: Labels, outputs: Labels) -> list[Labels]:
    """Return orders worth copying the untouched labels into: as they are, final, batch last."""
    batch_last = tuple(sorted(free, key=lambda label: label == BATCH))
    return list(dict.fromkeys([free, _sorted(free, outputs, others_first=False), batch_last]))


def applications(
    x: Term, w: Term, keep: Set[str], sizes: Sizes, outputs: Labels
) -> Iterator[Product]:
    """Yield each sensible way to contract the running result `x` with a weight."""
    both, summed, free, made = _split(x, w, keep)
    orders = [made, _sorted(made, outputs, True), _sorted(made, outputs, False)]
    for new in dict.fromkeys(orders):
        for rest in _free_orders(free, outputs):
            # One product, which leaves the new axes last or first. A transpose is free in it,
            # so this can also rotate an axis from one end of `x` to the other.
            yield _product(
                "x", _matrix(x, both, rest, summed), _matrix(w, both, summed, new), sizes
            )
            yield _product(
                "x", _matrix(w, both, new, summed), _matrix(x, both, summed, rest), sizes
            )
        if summed and not both:
            # A product for each index in front, which leaves the new axes in place.
            start = x.labels.index(summed[0])
            if 0 < start < len(free):
                stacked = Operand(x, (free[:start], summed, free[start:]))
                product = _product("x", _matrix(w, (), new, summed), stacked, sizes)
                # The weight's gradient is a matrix for each index too, before they are summed.
                extra = sizes.of(free[:start]) * sizes.of(w.labels) * sizes.machine.touch
                yield product._replace(cost=product.cost + extra * (not sizes.machine.remembers))


def kernel_applications(
    x: Term, w: Term, kernel: Kernel, sizes: Sizes, outputs: Labels
) -> Iterator[Product]:
    """Yield each sensible way to lay out `x` for a kernel."""
    _, summed, free, new = _split(x, w, frozenset())
    direction = 1 if kernel.layout == "rows" else -1
    for rest in _free_orders(free, outputs):
        operand = Operand(x, (rest, summed)[::direction])
        cost = sizes.machine.call + kernel.cost * sizes.machine.kernel * sizes.of(rest)
        cost += copy_cost(x.labels, operand.order, sizes)
        yield Product(Term("x", sum((rest, new)[::direction], ())), operand, None, cost, w.name)


def lookup(table: Term, sizes: Sizes, outputs: Labels) -> Product | None:
    """Pick the wanted rows from a term, if it has output labels."""
    keys = tuple(label for label in outputs if label in table.labels)
    rest = tuple(label for label in table.labels if label not in keys)
    result = Term(table.name, (BATCH, *rest))
    cost = 2 * sizes.machine.call + sizes.of(result.labels) * sizes.machine.copy
    cost += copy_cost(table.labels, keys + rest, sizes)
    return Product(result, Operand(table, (keys, rest)), None, cost, LOOKUP) if keys else None
