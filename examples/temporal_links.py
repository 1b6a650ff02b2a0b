"""Predict who will message whom next week, by CP with extended time factors.

python examples/temporal_links.py --data DIR

DIR holds CollegeMsg.txt (Panzarasa et al., 2009), from snap.stanford.edu/data. Each of the last
eight weeks is predicted from all before it, and the two weeks before those choose the settings. The
AUC is over all pairs, and over those that had never been in touch. The last line of output is JSON.
"""

import json

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

import gtnly as gt
from arguments import folder_with, parsed


def by_cp(links, past, rank):
    weights = np.log1p(links[:past])
    weights = weights + weights.transpose(0, 2, 1)  # a message invites an answer
    return gt.analysis.predict_links(coo_array(weights), rank).matrix()


def by_frequency(links, past, decay):
    """Count each pair's messages, either way. With a decay below 1, recent ones count more."""
    counts = np.tensordot(decay ** np.arange(past, dtype="float32")[::-1], links[:past], 1)
    return counts + counts.T


def scores(method, setting, links, weeks):
    found = []
    for week in weeks:
        matrix, pairs = method(links, week, setting), ~np.eye(links.shape[1], dtype=bool)
        strangers = pairs & (by_frequency(links, week, 1) == 0)
        found.append([gt.analysis.auc(matrix[x], links[week][x] > 0) for x in (pairs, strangers)])
    return np.mean(found, 0)


def main():
    args = parsed(__doc__, weeks=8)
    file = next(folder_with(args.data, "CollegeMsg.txt*", "collegemsg").glob("CollegeMsg.txt*"))
    table = pd.read_csv(file, sep=" ", header=None).apply(pd.to_numeric, errors="coerce").dropna()
    senders, receivers, times = table.to_numpy(int).T
    week, people = (times - times.min()) // (7 * 86_400), max(senders.max(), receivers.max())
    links = np.zeros((week.max() + 1, people, people), "float32")
    np.add.at(links, (week, senders - 1, receivers - 1), 1)
    test = range(week.max() - args.weeks, week.max())  # the last week is not whole

    methods = {"CP": (by_cp, (10, 30)), "frequency": (by_frequency, (1,))}
    methods["recency"] = by_frequency, (0.5, 0.8)
    results = {}
    print(f"{'AUC':<12}{'all pairs':>12}{'new pairs':>12}")
    for name, (method, settings) in methods.items():
        earlier = range(test.start - 2, test.start)
        best = max(settings, key=lambda x, method=method: scores(method, x, links, earlier)[0])
        whole, new = scores(method, best, links, test)
        print(f"{name:<12}{whole:>12.3f}{new:>12.3f}", flush=True)
        results[name] = {"auc": whole, "new_pairs": new, "setting": best}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
