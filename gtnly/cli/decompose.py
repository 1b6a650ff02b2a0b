"""`gtnly decompose` and `gtnly expand`: from a file of tensors to a file of factors, and back."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from gtnly import decompose, plot
from gtnly.cli.terminal import add_device, path, printable, require_free
from gtnly.compression.selection import matching
from gtnly.decompose import curves, files, layouts
from gtnly.decompose.goal import Goal
from gtnly.ranks import UnreachableError
from gtnly.storage import tensors


def add_decompose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=path, metavar="FILE")
    size = parser.add_argument_group("size", "Give one. With none, error is listed against size.")
    size.add_argument("--rank", type=_ranks, help="one rank, or one for each bond, as in 4,8,4")
    size.add_argument("--keep", type=float, help="the share of the parameters to keep")
    size.add_argument("--tol", type=float, help="the largest relative error")
    parser.add_argument(
        "--format",
        "--method",
        type=str.lower,
        choices=layouts.FORMATS,
        default="tt",
        help="default: tt; lowrank, kronecker and blast take matrices",
    )
    parser.add_argument("--out", type=path, help="default: FILE's name, ending .FORMAT.safetensors")
    parser.add_argument("--include", action="append", metavar="PATTERN", help="only these names")
    parser.add_argument("--exclude", action="append", metavar="PATTERN", help="not these names")
    parser.add_argument("--mask", help="an .npy file that is true where observed, or 'nan'")
    parser.add_argument("--modes", type=_ranks, help="tucker: only these modes, as in 0,1")
    parser.add_argument("--nonnegative", action="store_true", help="cp, tucker: no negative entry")
    parser.add_argument(
        "--plot", type=path, help="with no size: draw the list as .svg, .png or .pdf"
    )
    add_device(parser)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")


def add_expand(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=path, metavar="FILE")
    parser.add_argument("--out", type=path, required=True, help="an .npy or safetensors file")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")


def _ranks(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        message = f"expected whole numbers, got {text!r}; for a share of the parameters, use --keep"
        raise argparse.ArgumentTypeError(message) from None


def run_decompose(options: argparse.Namespace) -> None:
    arrays, metadata = tensors.read(options.file)
    if "gtnly" in metadata:
        raise ValueError(f"{str(options.file)!r} holds factors already. Run gtnly expand first.")
    names = _selected(arrays, options)
    sizes = {"rank": options.rank, "keep": options.keep, "tol": options.tol}
    if all(value is None for value in sizes.values()):
        _list_curves({name: arrays[name] for name in names}, options)
        return
    Goal.checked(**sizes)
    if options.plot:
        raise ValueError("--plot draws error against size, so takes no --rank, --keep or --tol.")
    out = options.out or options.file.with_suffix(f".{options.format}.safetensors")
    require_free(out, options.file, options.overwrite)

    entries: dict[str, Any] = dict(arrays)
    for name in names:
        array, settings = arrays[name], _settings(arrays[name], options)
        label = f"{printable(name)} {array.shape} {array.dtype}"
        try:
            result = curves.function_for(array.shape, options.format, settings)(
                array, **sizes, **settings
            )
        except (ValueError, TypeError) as error:
            if isinstance(error, UnreachableError) and len(arrays) > 1:
                print(f"{label}: left whole, since {error}")
                continue
            advice = " Here that is --mask nan." * ("pass mask=" in str(error))
            raise ValueError(f"{label}: {error}{advice}") from error
        size = decompose.parameters(result)
        if len(arrays) > 1 and files.stored_bytes(result) >= array.nbytes and not options.mask:
            print(f"{label}: left whole, since its factors would be no smaller")
            continue
        entries[name] = files.Entry(result, array.shape, array.dtype.name)
        print(
            f"{label}: {options.format} of rank {result.rank}, {size:,} parameters "
            f"({100 * size / array.size:.3g}% of {array.size:,}), "
            f"relative error {decompose.error(array, result, settings.get('mask')):.4g}",
            flush=True,
        )
    files.write(out, entries, metadata)
    print(f"Wrote {out}: {out.stat().st_size:,} bytes, from {options.file.stat().st_size:,}.")


def _selected(arrays: dict[str, np.ndarray], options: argparse.Namespace) -> list[str]:
    """Return the names to decompose. Among several, vectors and integers are left whole."""
    names = [n for n, x in arrays.items() if len(arrays) == 1 or x.dtype.kind not in "biu"]
    if options.include:
        names = sorted(matching(list(arrays), options.include, "--include", "tensor"))
    barred = matching(list(arrays), options.exclude or (), "--exclude", "tensor")
    names = [name for name in names if name not in barred]
    if len(arrays) > 1:
        most = np.inf if options.format in curves.FORMATS else 2
        names = [n for n in names if arrays[n].size and 2 <= arrays[n].ndim <= most]
    if not names:
        raise ValueError(
            f"{str(options.file)!r} has no tensor that {options.format} can decompose."
        )
    return names


def _settings(array: np.ndarray, options: argparse.Namespace) -> dict[str, Any]:
    settings: dict[str, Any] = {"seed": options.seed, "device": options.device}
    for name, formats in {"modes": ["tucker"], "nonnegative": ["cp", "tucker"]}.items():
        if value := getattr(options, name):
            if options.format not in formats:
                raise ValueError(f"--{name} goes with --format {' or '.join(formats)}.")
            settings[name] = value
    if options.mask and options.mask.lower() == "nan":
        settings["mask"] = np.isfinite(array)
    elif options.mask:
        masks = list(tensors.read(options.mask)[0].values())
        if len(masks) != 1:
            raise ValueError(f"--mask takes a file of one tensor; this has {len(masks)}.")
        settings["mask"] = masks[0]
    return settings


def _list_curves(arrays: dict[str, np.ndarray], options: argparse.Namespace) -> None:
    if options.out:
        raise ValueError("To write factors, give one of --rank, --keep and --tol.")
    if options.plot:
        require_free(options.plot, options.file, options.overwrite)
    found = {}
    for name, array in arrays.items():
        found[name] = decompose.curve(array, options.format, **_settings(array, options))
        print(f"{printable(name)} {array.shape} {array.dtype}\n{found[name]}\n", flush=True)
    if options.plot:
        plot.curves(found, options.plot)
    print("To write factors, give one of --rank, --keep and --tol.")


def run_expand(options: argparse.Namespace) -> None:
    require_free(options.out, options.file, options.overwrite)
    entries, metadata = files.read(options.file)
    files.require_space(entries, options.out.parent)
    arrays = {
        name: x.expanded() if isinstance(x, files.Entry) else x for name, x in entries.items()
    }
    tensors.write(options.out, arrays, metadata)
    print(f"Wrote {options.out}: {options.out.stat().st_size:,} bytes.")
