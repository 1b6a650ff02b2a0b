"""A finished plan: reshapes and matrix products, ready to run and to print."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gtnly.contract.lower import Operand, Product, Sizes, Term, copy_cost
from gtnly.contract.network import BATCH, Labels


class View(NamedTuple):
    """Take the array `name`; if there is an `order`, reshape to `split` and permute; reshape."""

    name: str
    split: tuple[int, ...]
    order: tuple[int, ...]
    shape: tuple[int, ...]
    transposed: bool


class Step(NamedTuple):
    result: str
    left: View
    right: View | None
    kernel: str
    #: Nothing is summed, so broadcasting does the product's work.
    outer: bool
    #: The labels along the first axis of `left`.
    labels: Labels


@dataclass(frozen=True, repr=False, eq=False)
class Plan:
    """The steps of a contraction. Print it to read them.

    Attributes
    ----------
    strategy : str
        For a factorized operator: ``"sweep"``, ``"halves"``, ``"rebuild"`` or ``"<n> groups"``.
        For a Tucker product: the modes in the order taken.
    cost : float
        The estimate by which the plan was chosen, in nanoseconds.
    multiply_adds : int
        The arithmetic for each vector of the batch.
    """

    strategy: str
    cost: float
    multiply_adds: int
    cores: tuple[str, ...]
    steps: tuple[Step, ...]
    result: View
    lines: tuple[str, ...]
    #: Plans that merge some of the cores beforehand, whose results may be remembered.
    merges: tuple[Plan, ...] = ()

    @classmethod
    def build(
        cls,
        strategy: str,
        cost: float,
        cores: Sequence[str],
        products: Sequence[Product],
        result: Operand,
        sizes: Sizes,
    ) -> Plan:
        steps, lines, merges = [], [], list[Plan]()
        if sizes.machine.remembers and result.term.name == "x":
            merges, products = _set_apart(cores, products, sizes)
            lines += [f"once: {line}" for merge in merges for line in merge.lines]
        for p in products:
            left, right = _view(p.left, sizes), p.right and _view(p.right, sizes)
            outer = p.broadcast or left.shape[-2 if left.transposed else -1] == 1
            steps.append(Step(p.result.name, left, right, p.kernel, outer, p.left.groups[0]))
            operands = [_text(x, sizes) for x in (p.left, p.right) if x]
            action = (
                f"{p.kernel}({operands[0]})"
                if p.kernel
                else (" * " if outer else " @ ").join(operands)
            )
            lines.append(f"{p.result.name}[{' '.join(p.result.labels)}] = {action}")
        last_copy = copy_cost(result.term.labels, result.order, sizes)
        if last_copy:
            lines.append(f"{result.term.name}[{' '.join(result.order)}] = copy")
        spans = [{*p.left.order, *p.right.order} for p in products if p.right]
        arithmetic = sum(sizes.of(labels - {BATCH}) for labels in spans if BATCH in labels)
        view = _view(result, sizes)
        parts = tuple(cores), tuple(steps), view, tuple(lines), tuple(merges)
        return cls(strategy, cost + last_copy, arithmetic, *parts)

    def __repr__(self) -> str:
        steps = [f"  {i}. {line}" for i, line in enumerate(self.lines, 1)]
        return "\n".join([f"Plan: {self.strategy}, about {self.cost / 1000:,.0f} µs", *steps])


def _set_apart(
    cores: Sequence[str], products: Sequence[Product], sizes: Sizes
) -> tuple[list[Plan], list[Product]]:
    """Return a plan for each group of merged cores, and the products that then remain."""
    merges, remaining, pending = [], [], list[Product]()
    for product in products:
        if product.result.name != "x":
            pending.append(product)
            continue
        if pending and product.right:
            weight = product.left if product.left.term.is_merged else product.right
            read = {x.term.name for p in pending for x in (p.left, p.right) if x}
            own = [name for name in cores if name in read]
            merges.append(Plan.build("merge", 0, own, pending, weight, sizes))
            ready = weight._replace(term=Term(weight.term.name, weight.order))
            left, right = (ready if x is weight else x for x in (product.left, product.right))
            product, pending = product._replace(left=left, right=right), []
        remaining.append(product)
    return merges, remaining


def _size(labels: Labels, sizes: Sizes) -> int:
    return -1 if BATCH in labels else sizes.of(labels)


def _view(operand: Operand, sizes: Sizes) -> View:
    labels, runs = operand.term.labels, list[Labels]()
    for label in operand.order:  # labels that stay side by side move as one axis
        if runs and labels.index(label) == labels.index(runs[-1][-1]) + 1:
            runs[-1] += (label,)
        else:
            runs.append((label,))
    stored = sorted(runs, key=lambda run: labels.index(run[0]))
    return View(
        operand.term.name,
        tuple(_size(run, sizes) for run in stored),
        tuple(stored.index(run) for run in runs) if len(runs) > 1 else (),
        tuple(_size(group, sizes) for group in operand.groups),
        operand.transposed,
    )


def _text(operand: Operand, sizes: Sizes) -> str:
    shape = "×".join(str(sizes.of(group)) for group in operand.groups)
    copied = "" if operand.order == operand.term.labels else "copy of "
    return f"{copied}{operand.term.name}({shape}){'ᵀ' * operand.transposed}"
