"""Time rivals side by side, and print the results as Markdown."""

import statistics
import time


def race(rivals, rounds=7, seconds=0.05, wait=None):
    """Return each rival's median seconds for a call. They take turns, so that noise hits all."""
    calls = {}
    for name, function in rivals.items():
        elapsed(function, 1, wait)  # warm up
        calls[name] = max(1, int(seconds / elapsed(function, 1, wait)))
    times = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, function in rivals.items():
            times[name].append(elapsed(function, calls[name], wait))
    return {name: statistics.median(values) for name, values in times.items()}


def elapsed(function, calls=1, wait=None):
    """Return the seconds for a call, including a `wait` for a device to finish."""
    start = time.perf_counter()
    for _ in range(calls):
        function()
    if wait:
        wait()
    return (time.perf_counter() - start) / calls


def speed_ups(ratios):
    """Return their geometric mean, and the worst."""
    if not ratios:
        return ""
    mean = statistics.geometric_mean(ratios)
    return f"{mean:.{1 if mean >= 1 else 2}f}× (least {min(ratios):.2f}×)"


def print_row(*cells, header=False):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|---" * len(cells) + "|")
