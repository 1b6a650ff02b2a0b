"""Train one network with Adam and with TensorAdam, and compare their memory and losses.

python examples/tensor_adam.py [--backend NAME]

The task is simulated: to imitate a smaller random network. Each optimiser's rate is chosen on
validation data. Peak memory is what `gt.fit` allocates on NumPy, without recording the step. The
last line of output is JSON.
"""

import json
import time
import tracemalloc

import numpy as np

import gtnly as gt
from arguments import parsed


def trained(optimizer, train, width, seed, epochs, **options):
    gt.seed(seed)
    sizes = [(128, width), (width, width)]
    layers = [gt.nn.Linear(gt.Dense(*x), activation="relu") for x in sizes]
    model = gt.nn.Sequential(*layers, gt.nn.Linear(gt.Dense(width, 16)))
    schedule = gt.train.warmup(0.05, "linear")
    gt.fit(
        model,
        train,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=128,
        schedule=schedule,
        **options,
    )
    return model


def main():
    args = parsed(__doc__, data=False, width=512, epochs=4)
    rng = np.random.default_rng(args.seed)
    x = rng.normal(size=(20_000, 128)).astype("float32")
    y = np.tanh(x @ rng.normal(size=(128, 32)) / 8) @ rng.normal(size=(32, 16)) / 4
    train, validation, test = zip(*(np.split(v, [16_000, 18_000]) for v in (x, y)), strict=True)
    makers = {"Adam": gt.train.Adam}
    makers |= {f"rank {n}": lambda lr, n=n: gt.train.TensorAdam(lr, rank=n) for n in (32, 8)}
    results = {}
    print(f"{'':<9}{'test loss':>10}{'state, MB':>11}{'peak, MB':>10}{'seconds':>9}")
    for name, make in makers.items():
        start, settings = time.perf_counter(), (args.width, args.seed)
        models = [trained(make(lr), train, *settings, args.epochs) for lr in (1e-3, 3e-3, 1e-2)]
        seconds = (time.perf_counter() - start) / len(models)
        model = min(models, key=lambda model: gt.evaluate(model, validation)["loss"])
        tracemalloc.start()
        trained(make(1e-3), (x[:2560], y[:2560]), *settings, 1, compile=False)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        state = 4 * make(1e-3).state_size([p.shape for p in model.parameters().values()]) / 1e6
        loss = gt.evaluate(model, test)["loss"]
        print(f"{name:<9}{loss:>10.4f}{state:>11.2f}{peak:>10.1f}{seconds:>9.1f}", flush=True)
        results[name] = {"loss": loss, "state": state, "peak": peak}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
