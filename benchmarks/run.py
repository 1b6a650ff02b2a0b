"""Run the speed benchmarks, and write their tables and a chart into the manual.

python benchmarks/run.py [TABLE ...] [--device cuda]

Each table replaces the lines between its marks in docs/benchmarks.md. With a device, the tables
for a GPU are printed instead.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from chart import draw

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
TABLES = {
    "layers": "layers.py",
    "inference": "layers.py --inference",
    "interfaces": "interfaces.py",
    "fit": "fit_air.py",
    "sparse": "sparse_memory.py",
    "decompose": "decompose.py",
    "commands": "commands.py",
}
ON_A_DEVICE = {
    "layers": "layers.py",
    "inference": "layers.py --inference",
    "decompose": "decompose.py --backend pytorch",
    "llama": "compress_large.py --width 4096 --layers 32",
}


def last_table(command, *options):
    """Run a benchmark, showing its output as it comes."""
    script, *words = command.split()
    print(f"\n{command}\n", flush=True)
    command, output = [sys.executable, HERE / script, *words, *options], ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as child:
        for line in child.stdout:
            print(line, end="", flush=True)
            output += line
    if child.returncode:
        sys.exit(f"{script} failed.")
    return re.findall(r"(?m)(?:^\|.*\n)+", output)[-1]


def marks(name):
    return re.compile(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"default: all of {', '.join(TABLES)}")
    parser.add_argument("--device")
    args = parser.parse_args()
    known = ON_A_DEVICE if args.device else TABLES
    if unknown := set(args.tables) - set(known):
        parser.error(f"there is no table {unknown.pop()}; choose from {', '.join(known)}")
    for name in args.tables or known:
        if args.device:
            last_table(known[name], "--device", args.device)
            continue
        table, page = last_table(known[name]), PAGE.read_text("utf-8")
        start, stop = marks(name).search(page).span()
        page = f"{page[:start]}\n{table}\n{page[stop:]}"
        PAGE.write_text(page, "utf-8")
        draw(*(marks(x).search(page)[0] for x in ("layers", "inference")), PAGE.parent)


if __name__ == "__main__":
    main()
