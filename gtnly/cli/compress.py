"""`gtnly compress`: a Hugging Face model into a folder, or a bare safetensors file into factors."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

import gtnly as gt
from gtnly import teams
from gtnly.cli import decompose, page
from gtnly.cli.terminal import add_device, path, require_free_folder
from gtnly.compression import Report
from gtnly.compression.formats import FORMATS
from gtnly.storage.atomic import replace_file


def add_compress(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a hub name, a folder, or a safetensors file"
    )
    size = parser.add_mutually_exclusive_group(required=True)
    size.add_argument("--keep", type=float, help="the share of the selected parameters to keep")
    size.add_argument("--max-drift", type=float, help="the largest change of the outputs")
    size.add_argument("--tol", type=float, help="for a bare file: each tensor's relative error")
    parser.add_argument("--out", type=path, help="the folder to write; for a bare file, the file")
    parser.add_argument("--calibration", type=path, help="a text file, or a folder of images")
    parser.add_argument("--format", type=str.lower, choices=FORMATS, help="default: by error")
    for name in ("include", "exclude"):
        parser.add_argument(f"--{name}", action="append", metavar="PATTERN", help="of layer names")
    healing = parser.add_mutually_exclusive_group()
    healing.add_argument(
        "--heal", type=int, default=True, metavar="STEPS", help="default: for up to five minutes"
    )
    healing.add_argument("--no-heal", dest="heal", action="store_false")
    parser.add_argument(
        "--weights-only", action="store_true", help="use no data; ruins most models"
    )
    parser.add_argument("--dry-run", action="store_true", help="list the layers, and write nothing")
    add_device(parser)
    parser.add_argument(
        "--by-blocks", action="store_true", help="for a model that is larger than memory"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--overwrite", action="store_true", help="write into a folder that is in use"
    )


def run_compress(options: argparse.Namespace) -> None:
    name = os.path.expanduser(options.model)  # noqa: PTH111 (a hub name is no path)
    if name.lower().endswith(".safetensors") or Path(name).is_file():
        if teams.leads():
            _run_on_file(options)
        return
    if options.tol is not None:
        raise ValueError("--tol is for a bare safetensors file. Give --keep or --max-drift.")
    if not options.dry_run:
        _require_free(options.out, Path(name), options.overwrite)
    try:
        from gtnly.hf import files
        from gtnly.hf.host import is_causal
    except ModuleNotFoundError as error:
        raise ValueError(f"This needs gtnly's [hf] extra: {error}.") from None

    model, processors = files.open_model(name), files.open_processors(name)
    data = options.calibration and files.calibration(options.calibration, model, processors)
    if not (data or options.weights_only or options.dry_run or is_causal(model)):
        raise ValueError(
            "Compressing needs examples of the model's inputs: pass --calibration with a text file "
            "or a folder of images. --weights-only does without, but ruins most models."
        )
    names = "keep max_drift format include exclude heal weights_only dry_run device by_blocks seed"
    settings = {name: getattr(options, name) for name in names.split()}
    small, report = gt.compress(model, calibration=data, progress=True, **settings)
    if not teams.leads():
        return
    if small is not None:
        gt.save(small, options.out)
        files.save_processors(processors, options.out)
        replace_file(options.out / "report.json", json.dumps(report.to_dict(), indent=1).encode())
        replace_file(options.out / "report.html", _page(report, Path(name).name))
    print(report)
    if small is not None:
        print(f"Wrote {options.out}, with report.html. Open it with gt.load({str(options.out)!r}).")


def _require_free(out: Path | None, source: Path, overwrite: bool) -> None:
    if out is None:
        raise ValueError("Give --out, the folder to write, or --dry-run.")
    if out.exists() and source.exists() and out.samefile(source):
        raise ValueError(f"{str(out)!r} is the model's own folder. Choose another --out.")
    require_free_folder(out, overwrite)


def _page(report: Report, name: str) -> bytes:
    parts = [
        page.facts(report.totals()),
        *map(page.paragraph, report.remarks),
        page.picture(gt.plot.compression(report), "Size and error by layer"),
        page.heading("Layers"),
        page.table(report.rows(), range(3, 7)),
    ]
    return page.page(f"{name}, compressed", parts)


def _run_on_file(options: argparse.Namespace) -> None:
    if options.tol is None or options.calibration or options.dry_run:
        raise ValueError(
            "A bare file cannot be run, so it takes --tol, the relative error for each tensor, and "
            "no calibration or dry run. To use those, give the model's folder."
        )
    unused = dict.fromkeys(("rank", "plot", "mask", "modes", "nonnegative"))
    own = {"file": path(options.model), "format": options.format or "lowrank"}
    decompose.run_decompose(argparse.Namespace(**vars(options) | unused | own))
