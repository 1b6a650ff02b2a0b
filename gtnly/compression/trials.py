"""Truncate one layer at a time, to put the survey's spectra on one scale.

A spectrum shows well how a layer's harm falls with its rank. Its level is off by a factor of up to
five, since errors at different positions add up coherently in some kinds of layer, and since
the spectrum is fitted to the survey's batches. So the trials take others where there are any.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence

import numpy as np

from gtnly import backend, ops
from gtnly.compression.host import Batch, Host, Weight
from gtnly.compression.outputs import even_distance
from gtnly.compression.student import Student
from gtnly.compression.survey import Survey
from gtnly.decompose import run
from gtnly.decompose.layouts import Layout

#: A measurement may move a spectrum by at most this factor against the others.
_TRUST = 8


def scaled_energies(
    host: Host, survey: Survey, batches: Sequence[Batch]
) -> dict[Weight, np.ndarray]:
    """Return what each further rank of each weight takes off the error of the model's outputs."""
    ratios: dict[Weight, float] = {}
    ours = {w: x for w, x in survey.findings.items() if survey.fitters[w] == host.team.rank}
    with host.fast(survey.large), backend.of(host.like).no_gradients():
        originals = [Student().run(host, batch) for batch in batches]
        for weight, found in ours.items():
            run.tick(stage=f"trying layer {len(ratios) + 1} of {len(ours)}")
            (left, right, bias), found.trial, student = found.trial, None, Student()
            operator = Layout.chosen("lowrank", weight.shape).blank((left.shape[1],))
            operator.cores = [ops.tensor(x, ops.dtype(x), weight.matrix) for x in (left, right)]
            for use in weight.uses:
                own = use.bias if bias is None else ops.tensor(bias, like=operator.cores[0])
                student.add(use, use.layer(operator, own))
            harm = sum(
                even_distance(original, student.run(host, batch), host.masks(batch, original))
                for batch, original in zip(batches, originals, strict=True)
            )
            expected = found.energies[left.shape[1] :].sum()
            if harm > 0 and expected > 1e-9 * found.energies.sum():
                ratios[weight] = harm / expected
    known = host.gathered({w: (found.energies, ratios.get(w)) for w, found in ours.items()})
    usual = statistics.median([ratio for _, ratio in known.values() if ratio] or [1.0])
    return {
        w: known[w][0] * np.clip(known[w][1] or usual, usual / _TRUST, usual * _TRUST)
        for w in survey.findings
    }
