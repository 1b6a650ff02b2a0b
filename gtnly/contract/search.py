"""Choose the order of a contraction, then the layout of each step.

Orders are ranked by an estimate that ignores layout. The best few are laid out by a beam search,
and the cheapest wins.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise, permutations
from typing import NamedTuple, TypeAlias

from gtnly import checks
from gtnly.contract import lower
from gtnly.contract.costs import CPU, GPU, Machine
from gtnly.contract.lower import Operand, Product, Sizes, Term
from gtnly.contract.memory import Memory
from gtnly.contract.network import BATCH, Labels, Network
from gtnly.contract.plan import Plan

#: Rows assumed when the batch size is unknown.
TYPICAL_ROWS = 128
_ORDERS, _BEAM = 6, 8

#: Cores that are merged with each other and then meet the input together.
Group: TypeAlias = tuple[int, ...]


class _Route(NamedTuple):
    cost: float
    term: Term
    products: tuple[Product, ...]


class _Search:
    """The state of planning one network for one number of rows."""

    def __init__(self, network: Network, rows: int, machine: Machine) -> None:
        self.network, self.machine = network, machine
        self.sizes = Sizes({**network.sizes, BATCH: rows}, machine)
        self.inputs = self._wide((BATCH, *network.inputs))
        self.outputs = self._wide((BATCH, *network.outputs))
        self.cores = [Term(core.name, self._wide(core.labels)) for core in network.cores]
        self.merged, self.looked_up = cache(self._merged), cache(self._looked_up)

    def _wide(self, labels: Labels) -> Labels:
        return tuple(label for label in labels if self.sizes[label] > 1)

    def _needed_after(self, done: Iterable[int]) -> set[str]:
        """Return the labels that the output or the other cores still need."""
        others = set(range(len(self.cores))) - set(done)
        return set(self.outputs).union(*(self.cores[i].labels for i in others))

    def _merged(self, group: Group, tidy: bool) -> _Route:
        """Merge neighbouring cores by halves; `tidy` gathers outputs and inputs on the way."""
        if len(group) == 1:
            return _Route(0.0, self.cores[group[0]], ())
        half = len(group) // 2
        return self._joined(
            group, self.merged(group[:half], tidy), self.merged(group[half:], tidy), tidy
        )

    def _joined(self, group: Group, a: _Route, b: _Route, tidy: bool) -> _Route:
        name = f"{self.cores[group[0]].name}:{group[-1] + 1}"
        keep = self._needed_after(group) | set(self.inputs)
        order = tuple(dict.fromkeys(self.outputs + self.inputs)) if tidy else ()
        product = lower.merge(name, a.term, b.term, keep, self.sizes, order)
        products = (*a.products, *b.products, product)
        return _Route(a.cost + b.cost + product.cost, product.result, products)

    def _looked_up(self, group: Group) -> _Route:
        """Merge cores and pick the wanted rows from them, in whichever order is cheaper."""
        options = [
            self._joined(group, self.looked_up(group[:cut]), self.looked_up(group[cut:]), tidy)
            for cut in range(1, len(group))
            for tidy in (False, True)
        ]
        if not options or len(group) < len(self.cores):  # never the whole table
            table = self.merged(group, False)
            if pick := lower.lookup(table.term, self.sizes, self.outputs):
                table = _Route(table.cost + pick.cost, pick.result, (*table.products, pick))
            options.append(table)
        return min(options, key=lambda route: route.cost)

    def estimate(self, done: Sequence[int], group: Group) -> float:
        """Estimate the cost of applying a group after the cores `done`."""
        weight, size = self.merged(group, False), self.sizes.of
        x = set(self.inputs).union(*(self.cores[i].labels for i in done)) & self._needed_after(done)
        w = set(weight.term.labels)
        if kernel := self.network.cores[group[0]].kernel:
            return kernel.cost * self.machine.kernel * size(x - w)
        both = x & w & self._needed_after([*done, *group])
        m, n = sorted([size(x - w), size(w - x)])
        product = self.machine.matmul(size(both), m, size(x & w - both), n)
        return product + self._each_call(group, weight.cost + size(w) * self.machine.copy)

    def _each_call(self, group: Group, merging: float) -> float:
        """Return what a group's merging costs a call. Remembered cores need only be compared."""
        if len(group) == 1 or not self.machine.remembers:
            return merging * (len(group) > 1)
        entries = sum(self.sizes.of(self.cores[i].labels) for i in group)
        comparing = len(group) * self.machine.call / 3 + entries * self.machine.copy
        return comparing + merging / lower.REUSES

    def groupings(self) -> Iterator[tuple[float, list[Group]]]:
        """Yield the best way to cut a chain into each number of groups, from either end."""
        n = len(self.cores)
        for chain in (list(range(n)), list(range(n))[::-1]):
            spans = [(i, j) for j in range(n + 1) for i in range(j)]
            groups = {(i, j): tuple(sorted(chain[i:j])) for i, j in spans}
            costs = {(i, j): self.estimate(chain[:i], groups[i, j]) for i, j in spans}
            best: dict[int, tuple[float, tuple[int, ...]]] = {0: (0.0, (0,))}
            for count in range(1, n + 1):
                best = {
                    j: min(
                        (cost + costs[i, j], (*cuts, j))
                        for i, (cost, cuts) in best.items()
                        if i < j
                    )
                    for j in range(count, n + 1)
                }
                yield best[n][0], [groups[span] for span in pairwise(best[n][1])]

    def orders(self) -> Iterator[tuple[float, list[Group]]]:
        """Yield orders for cores on separate modes: all of them, or if many, a promising few."""
        indices = range(len(self.cores))
        candidates: Iterable[Sequence[int]] = permutations(indices)
        if len(indices) > 4:
            shapes = self.network.core_shapes
            candidates = [  # shrink first and grow last; else from either end
                sorted(way, key=lambda i: 1 / shapes[i][1] - 1 / shapes[i][0])
                for way in (indices, indices[::-1])
            ]
        for order in candidates:
            cost = sum(self.estimate(order[:k], (i,)) for k, i in enumerate(order))
            yield cost, [(i,) for i in order]

    def lay_out(self, groups: list[Group]) -> Plan:
        """Find the cheapest layouts for applying the groups in this order."""
        routes, done = [_Route(0.0, Term("x", self.inputs), ())], list[int]()
        for group in groups:
            done += group
            best: dict[Labels, _Route] = {}
            for route in routes:
                for longer in self._extended(route, group, self._needed_after(done)):
                    labels = longer.term.labels
                    if labels not in best or longer.cost < best[labels].cost:
                        best[labels] = longer
            routes = heapq.nsmallest(_BEAM, best.values(), key=lambda route: route.cost)
        route = min(
            routes, key=lambda r: r.cost + lower.copy_cost(r.term.labels, self.outputs, self.sizes)
        )
        return self.finish(self._strategy(groups), route, (self.outputs,))

    def _extended(self, route: _Route, group: Group, keep: set[str]) -> Iterator[_Route]:
        kernel = self.network.cores[group[0]].kernel
        for weight in dict.fromkeys(self.merged(group, tidy) for tidy in (False, True)):
            x, w = route.term, weight.term
            if kernel:
                products = lower.kernel_applications(x, w, kernel, self.sizes, self.outputs)
            else:
                products = lower.applications(x, w, keep, self.sizes, self.outputs)
            for product in products:
                cost = route.cost + self._each_call(group, weight.cost) + product.cost
                yield _Route(cost, product.result, (*route.products, *weight.products, product))

    def _strategy(self, groups: list[Group]) -> str:
        if not self.network.chain:
            return ", ".join(self.network.cores[i].labels[1] for (i,) in groups) or "nothing to do"
        names = {2: "halves", len(self.cores): "sweep", 1: "rebuild"}
        return names.get(len(groups), f"{len(groups)} groups")

    def finish(self, strategy: str, route: _Route, groups: tuple[Labels, ...]) -> Plan:
        names, result = [core.name for core in self.cores], Operand(route.term, groups)
        return Plan.build(strategy, route.cost, names, route.products, result, self.sizes)


@lru_cache(maxsize=512)
def plan_product(
    network: Network, rows: int, machine: Machine = CPU, strategy: str | None = None
) -> Plan:
    """Plan applying a network to `rows` inputs. Unless `rows` is 1, the plan runs on any number.

    `strategy` forces ``"sweep"``, ``"halves"`` or ``"rebuild"`` on a chain.
    """
    search, n = _Search(network, rows, machine), len(network.cores)
    ranked = sorted(search.groupings() if network.chain else search.orders())
    if strategy is not None:
        count = checks.choice(strategy, "strategy", {"sweep": n, "halves": min(n, 2), "rebuild": 1})
        ranked = [(cost, groups) for cost, groups in ranked if len(groups) == count]
    return min((search.lay_out(groups) for _, groups in ranked[:_ORDERS]), key=lambda p: p.cost)


@lru_cache(maxsize=512)
def plan_rebuild(network: Network, machine: Machine = CPU) -> Plan:
    """Plan multiplying a chain out into its (out, in) matrix."""
    search = _Search(network, 1, machine)
    routes = [search.merged(tuple(range(len(network.cores))), tidy) for tidy in (False, True)]
    plans = [search.finish("rebuild", route, (search.outputs, search.inputs)) for route in routes]
    return min(plans, key=lambda plan: plan.cost)


@lru_cache(maxsize=512)
def plan_rows(network: Network, rows: int, machine: Machine) -> Plan:
    """Plan looking up any number of a chain's rows, at best about `rows`."""
    search = _Search(network, max(rows, 2), machine)
    route = search.looked_up(tuple(range(len(network.cores))))
    return search.finish("look up rows", route, ((BATCH,), search.inputs[1:]))


JOBS: dict[str, Callable[[Network, int, Machine], Plan]] = {
    "product": plan_product,
    "transposed": lambda network, rows, machine: plan_product(network.transposed(), rows, machine),
    "rebuild": lambda network, rows, machine: plan_rebuild(network, machine),
    "rows": plan_rows,
}


class Planner:
    """Hands out a network's plans: one for each job, machine and power of two of the batch size."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._plans: dict[tuple[str, int, Machine], Plan] = {}
        #: The merged cores that its plans for inference have made.
        self.memory = Memory()

    def __call__(self, rows: int | None, job: str = "product", machine: Machine = CPU) -> Plan:
        key = job, 1 << (rows - 1).bit_length() if rows else TYPICAL_ROWS, machine
        if key not in self._plans:
            self._plans[key] = JOBS[job](self.network, key[1], machine)
        return self._plans[key]

    def prepare(self, jobs: Iterable[str]) -> None:
        """Make the plans for an unknown batch size, wherever the arrays may be moved."""
        for job in jobs:
            for machine in (CPU, GPU):
                self(None, job, machine)
