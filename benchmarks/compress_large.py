"""Compress a Llama with random weights block by block, from sharded safetensors, without healing.

python benchmarks/compress_large.py [--width 4096 --layers 32] [--device cuda]

Those sizes have 6.7 billion parameters. The weights and the factors lie in files, which the system
pages in and out, so the memory reported is what the process cannot give back. Linux only.
"""

import argparse
import multiprocessing
import re
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import transformers

import gtnly as gt
from gtnly.hf.files import open_model
from timing import print_row

VOCABULARY = 32_000


def write_model(folder, width, layers):
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=width * 43 // 16,
        num_hidden_layers=layers,
        num_attention_heads=width // 128,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="200MB")


def anonymous_megabytes():
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--batches", type=int, default=16, help="of 1,024 tokens")
    parser.add_argument("--device")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
            other.submit(write_model, folder, args.width, args.layers).result()
        samples = [anonymous_megabytes()]

        def watch():
            while not time.sleep(0.02):
                samples.append(anonymous_megabytes())

        threading.Thread(target=watch, daemon=True).start()
        batches = torch.randint(VOCABULARY, (args.batches, 4, 256)).unbind()
        options = {"heal": False, "by_blocks": True, "device": args.device}
        small, report = gt.compress(open_model(folder), 0.5, calibration=batches, **options)
        gt.save(small, Path(folder, "small"))
    on_gpu = torch.cuda.max_memory_allocated() / 1e6 if torch.cuda.is_available() else 0
    print_row("Blocks", "Model, MB", "Seconds", "Peak memory, MB", "On the GPU, MB", header=True)
    figures = args.layers, report.bytes[0] / 1e6, report.seconds, max(samples) - samples[0], on_gpu
    print_row(*(f"{x:,.0f}" for x in figures))


if __name__ == "__main__":
    main()
