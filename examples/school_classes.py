"""Recover a school's classes from who met whom in each hour, by Poisson CP and Tucker.

python examples/school_classes.py --data DIR [--backend NAME]

DIR holds primaryschool.csv (Stehlé et al., 2011), from sociopatterns.org. A cell counts the days on
which two people met in that hour. There is a term for each of the ten classes, and three for the
breaks. Each pupil joins the term that explains most of their contacts. The score is the share of
pupils in the right class, when terms and classes are matched one to one. The last line of output is
JSON.
"""

import json

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import gtnly as gt
from arguments import folder_with, parsed


def matched(events, classes):
    """Score the expected events (people, terms) against each person's class."""
    pupils = classes != "Teachers"
    table = pd.crosstab(events.argmax(1)[pupils], classes[pupils]).to_numpy()
    return table[linear_sum_assignment(table, maximize=True)].sum() / pupils.sum()


def main():
    args = parsed(__doc__, rank=13)
    folder = folder_with(args.data, "primaryschool.csv*", "primary_school")
    table = pd.read_csv(next(folder.glob("primaryschool.csv*")), sep="\t", header=None, dtype=str)
    table = table[table[0].str.isdigit()]
    people, first = np.unique(table[[1, 2]], return_index=True)
    classes, pairs = table[[3, 4]].to_numpy().ravel()[first], np.searchsorted(people, table[[1, 2]])
    hours = table[0].astype(int).to_numpy() // 3600
    met = np.unique(np.column_stack([pairs, hours]), axis=0)  # one long talk is one event
    counts = np.zeros((len(people), len(people), 24))
    np.add.at(counts, (met[:, 0], met[:, 1], met[:, 2] % 24), 1)
    counts = gt.ops.tensor(counts + counts.transpose(1, 0, 2))

    fits = {
        "Poisson CP": gt.analysis.poisson_cp(counts, args.rank),
        "Poisson Tucker": gt.analysis.poisson_tucker(counts, (args.rank, args.rank, 3)),
        "least-squares CP": gt.decompose.cp(counts, args.rank, nonnegative=True),
    }
    results = {}
    for name, (core, factors) in fits.items():
        core, members, *others = map(gt.ops.to_numpy, [core, *factors])
        sizes = core.sum((1, 2)) if core.ndim > 1 else core * np.prod([x.sum(0) for x in others], 0)
        results[name] = matched(members * sizes, classes)
        print(f"{name:<18}{results[name]:.1%} of the pupils")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
