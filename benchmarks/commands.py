"""Time imports and commands, each in a new process.

python benchmarks/commands.py
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from timing import print_row, race

BY_TENSORLY = (
    "import numpy, tensorly; cores = tensorly.decomposition.tensor_train(numpy.load('x.npy'), 8);"
    "numpy.savez('cores', *cores)"
)
COMMANDS = {
    "`import tensorly`": ["-c", "import tensorly"],
    "The same, then `import gtnly`": ["-c", "import tensorly, gtnly"],
    "The same, then building a layer": ["-c", "import gtnly as gt; gt.nn.Linear(gt.TT(64, 64, 2))"],
    "`gtnly --help`": ["-m", "gtnly", "--help"],
    "`gtnly forecast --help`": ["-m", "gtnly", "forecast", "--help"],
    "`gtnly decompose` on 16 million entries": (
        ["-m", "gtnly", "decompose", "x.npy", "--rank", "8", "--overwrite"]
    ),
    "A script that does so with TensorLy": ["-c", BY_TENSORLY],
}


def main():
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), np.random.default_rng(0).random((60, 70, 55, 69), "float32"))
        run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
        rivals = {name: partial(run, [sys.executable, *words]) for name, words in COMMANDS.items()}
        times = race(rivals)
    print_row("Command", "Seconds", header=True)
    for name, seconds in times.items():
        print_row(name, f"{seconds:.2f}")


if __name__ == "__main__":
    main()
