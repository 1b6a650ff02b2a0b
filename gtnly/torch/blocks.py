"""Compress a PyTorch model a block at a time, so that only one has to be in memory.

Each block is compressed as a model of its own, on the inputs that the compressed blocks before it
give. To get those, the whole model is run with each finished block replaying its stored output.
"""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from gtnly import tree
from gtnly.compression import budget, pipeline
from gtnly.compression.accounts import report_on
from gtnly.compression.calibration import Calibration
from gtnly.compression.host import Batch
from gtnly.compression.outputs import distance
from gtnly.compression.report import Report
from gtnly.compression.selection import selected
from gtnly.compression.settings import Settings
from gtnly.compression.student import Student
from gtnly.decompose import run
from gtnly.torch import surgery
from gtnly.torch.host import TorchHost
from gtnly.torch.shelf import Shelf

#: The most batches to fit on, and the steps of healing for each block unless a number is given.
_BATCHES, _STEPS = 64, 100
_STACKS = torch.nn.ModuleList, torch.nn.Sequential


class _BlockHost(TorchHost):
    """A block, whose batches also carry the whole model's masks of real positions."""

    def batch(self, item: Batch) -> Batch:
        return item

    def call(self, model: Any, batch: Batch) -> Any:
        args, kwargs, _ = batch.args
        return next(x for x in tree_leaves(model(*args, **kwargs)) if torch.is_tensor(x))

    def masks(self, batch: Batch, outputs: Any) -> list[Any]:
        return list(batch.args[2])


class _Reached(BaseException):
    """Ends a run at a block that has no stored output, with its name and arguments."""


@dataclass
class _Passage:
    """A batch's way through the model: the stored output of each block so far."""

    batch: Batch
    outputs: dict[str, Callable[[], Any]] = field(default_factory=dict)


class _Relay:
    """The model, with blocks that replay."""

    def __init__(self, host: TorchHost, names: list[str], shelf: Shelf) -> None:
        self.host, self.shelf = host, shelf
        self.model = surgery.copied(host.dense, {}, share=True)
        for name in names:
            self.model.get_submodule(name).forward = partial(self._replayed, name)

    def _replayed(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name not in self._passage.outputs:
            raise _Reached(name, args, kwargs)
        if name in self._called:
            raise ValueError(f"by_blocks needs each block to run once, but {name} runs again.")
        self._called.add(name)
        return _to(self._passage.outputs[name](), self.host.like.device)

    def follow(self, passage: _Passage) -> tuple[str | None, Any]:
        """Return the next block's name and arguments; or None, and the model's outputs."""
        self._passage, self._called = passage, set[str]()
        try:
            with torch.no_grad():
                return None, self.host.call(self.model, passage.batch)
        except _Reached as reached:
            return reached.args[0], reached.args[1:]

    def arguments(self, passage: _Passage, name: str) -> Any:
        reached, arguments = self.follow(passage)
        if reached != name:
            raise ValueError(f"by_blocks needs every batch to pass {name}, but one does not.")
        return arguments

    def batch(self, passage: _Passage, name: str) -> Batch:
        """Return what a `_BlockHost` takes."""
        masks = self.host.masks_within(name, passage.batch)
        return Batch((*self.arguments(passage, name), masks), {})

    def advance(self, passages: list[_Passage], name: str, block: _BlockHost, model: Any) -> None:
        """Take batches through a block, which is `model` on the device of `block`."""
        model = block.for_timing(model)
        for passage in passages:
            args, kwargs = _to(self.arguments(passage, name), block.like.device)
            with torch.no_grad():
                passage.outputs[name] = self.shelf.put(model(*args, **kwargs))


def compress(
    host: TorchHost, calibration: Any, settings: Settings, device: Any
) -> tuple[Any, Report]:
    """Compress each block to the same share, on a device. All else stays where and as it is."""
    if settings.max_drift:
        raise ValueError("by_blocks takes keep or rank; max_drift needs the whole model at once.")
    start, (weights, reasons) = time.monotonic(), selected(host, settings.include, settings.exclude)
    blocks = _blocks(host.model)
    members = {n: [w for w in weights if f"{w.name}.".startswith(f"{n}.")] for n in blocks}
    inside = list(itertools.chain(*members.values()))
    if not inside:
        raise ValueError(
            "by_blocks found no selected layer in a ModuleList or Sequential of blocks."
        )
    for own in filter(None, members.values() if settings.keep else ()):
        budget.allowed(own, settings.keep or 1, settings.format)
    for weight in weights:
        why = pipeline.NEVER_RAN if weight in inside else "outside the blocks"
        reasons |= {use.name: why for use in weight.uses}
    whole = report_on(host, inside, reasons, Student(), None, dry_run=True)[1]
    whole.notes, reports = [], {}
    settings = replace(settings, heal=_STEPS if settings.heal is True else settings.heal)

    with pipeline.opened(host, calibration, settings) as data, closing(Shelf()) as shelf:
        relay, done = _Relay(host, list(blocks), shelf), dict[Any, Any]()
        fitting, held, originals = _passages(data, host.team.size)
        while name := relay.follow(held[0])[0] if held else next(iter(blocks), None):
            run.tick(block=f"{len(done) + 1} of {len(members)}")
            original = blocks.pop(name)
            block = _BlockHost(original if device is None else host.moved(original, device))
            block.team, small = host.team, None
            if names := [use.name[len(name) + 1 :] for w in members[name] for use in w.uses]:
                batches = (relay.batch(passage, name) for passage in fitting)
                small, reports[name] = _compressed(
                    block, names, batches if data else None, settings
                )
            small = surgery.copied(block.model, {}) if small is None else small
            relay.advance(fitting + held, name, block, small)
            relay.advance(originals, name, block, block.model)
            small = small.to(host.like.device)
            done[original] = shelf.hold(small) if host.like.is_cpu else small
        if held:
            _measure_drift(whole, relay, held, originals)
            whole.notes += [pipeline.SAMPLED] * (calibration is None)
    _add_up(whole, reports, sum(w.size + w.fixed for w in inside))
    whole.seconds = time.monotonic() - start
    return None if settings.dry_run else host.finished(surgery.copied(host.model, done)), whole


def _compressed(
    block: _BlockHost, names: list[str], batches: Iterator[Batch] | None, settings: Settings
) -> tuple[Any, Report]:
    with closing(Calibration(batches, block, run.rng())) if batches else nullcontext() as data:
        return pipeline.compress_selected(block, *selected(block, names, None), data, settings)


def _passages(data: Calibration | None, workers: int) -> list[list[_Passage]]:
    """Return batches to fit on, and held-back ones for the compressed model and the original."""
    if data is None:
        return [[], [], []]
    fitting = itertools.islice(data.fitting(), max(_BATCHES // workers, 8))
    return [list(map(_Passage, x)) for x in (fitting, data.held_back(), data.held_back())]


def _blocks(model: Any) -> dict[str, Any]:
    """Return the members of the outermost stacks that have weights, by name."""
    total = sum(x.numel() for x in model.parameters())

    def search(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, child in module.named_children():
            size, name = sum(x.numel() for x in child.parameters()), tree.join(prefix, key)
            divisible = isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict) or (
                size > total / 2 and any(isinstance(x, _STACKS) for x in child.modules())
            )
            if not isinstance(module, _STACKS) or divisible:
                yield from search(child, name)
            elif size:
                yield name, child

    blocks = dict(search(model, ""))
    owners = Counter(id(x) for _, x in model.named_parameters(remove_duplicate=False))
    for name, block in blocks.items():
        own = Counter(id(x) for _, x in block.named_parameters(remove_duplicate=False))
        if any(owners[key] != count for key, count in own.items()):
            raise ValueError(f"by_blocks cannot take {name} apart: it shares a weight with others.")
    return blocks


def _measure_drift(
    report: Report, relay: _Relay, held: list[_Passage], originals: list[_Passage]
) -> None:
    values = []
    for ours, theirs in zip(held, originals, strict=True):
        original, outputs = relay.follow(theirs)[1], relay.follow(ours)[1]
        value, logits = distance(original, outputs, relay.host.masks(ours.batch, original))
        values.append(value)
    mean = statistics.fmean(itertools.chain(*relay.host.team.gathered(values)))
    report.drift = mean if logits else math.sqrt(mean)
    report.measure = "KL divergence" if logits else "relative error"


def _add_up(whole: Report, blocks: dict[str, Report], selected: int) -> None:
    """Put the blocks' layers and savings into the report of the dense model."""
    rows = {
        (name := f"{block}.{row.name}".rstrip(".")): replace(
            row, name=name, tied_to=row.tied_to and f"{block}.{row.tied_to}"
        )
        for block, report in blocks.items()
        for row in report.layers
    }
    whole.layers = [
        rows[x.name] if x.reason == pipeline.NEVER_RAN and x.name in rows else x
        for x in whole.layers
    ]
    saved = sum(x.parameters[0] - x.parameters[1] for x in blocks.values())
    freed = sum(x.bytes[0] - x.bytes[1] for x in blocks.values())
    whole.keep = 1 - saved / selected
    whole.parameters = whole.parameters[0], whole.parameters[0] - saved
    whole.bytes = whole.bytes[0], whole.bytes[0] - freed
    whole.notes += dict.fromkeys(note for report in blocks.values() for note in report.notes)


def _to(value: Any, device: torch.device) -> Any:
    return tree_map_only(torch.Tensor, lambda x: x.to(device), value)
