"""Time rivals side by side, and print the results as Markdown."""

import statistics
import time


def race(rivals, rounds=7, seconds=0.05):
    """Return each rival's median seconds for a call. They take turns, so that noise hits all."""
    calls = {}
    for name, function in rivals.items():
        function()  # warm up
        calls[name] = max(1, int(seconds / elapsed(function)))
    times = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, function in rivals.items():
            times[name].append(elapsed(function, calls[name]))
    return {name: statistics.median(values) for name, values in times.items()}


def elapsed(function, calls=1):
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls


def print_row(*cells, header=False):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|---" * len(cells) + "|")
