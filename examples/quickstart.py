"""Forecast a simulated sensor network with a Graph Tensor Network.

python examples/quickstart.py [--backend numpy|pytorch|tensorflow|cupy]
"""

import argparse
import tempfile

import numpy as np
import tensorly as tl

import gtnly as gt

SENSORS, WINDOW, STEPS = 20, 8, 6000


def simulate(rng):
    """Return a graph of sensors, and noisy readings of two waves that drift across them."""
    places = rng.uniform([48.0, 2.0], [49.0, 3.5], size=(SENSORS, 2))  # latitude, longitude
    time, offset = np.arange(STEPS)[:, None], places - places.mean(axis=0)
    level = np.sin(time / 3.8 + 2 * offset[:, 0]) + 0.6 * np.sin(time / 9.1 + 2 * offset[:, 1])
    wind = np.gradient(level, axis=0)
    readings = np.stack([level, wind], axis=-1) + rng.normal(0, 0.3, (STEPS, SENSORS, 2))
    return gt.graphs.from_coordinates(places, k=3), readings


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="numpy", choices=gt.backend.NAMES)
    tl.set_backend(parser.parse_args().backend)
    gt.seed(0)

    graph, readings = simulate(np.random.default_rng(0))
    # x is (samples, time, sensor, variable), and y is each sensor's next level.
    x = np.lib.stride_tricks.sliding_window_view(readings[:-1], WINDOW, axis=0).transpose(
        0, 3, 1, 2
    )
    y = readings[WINDOW:, :, 0]
    train, validation, test = slice(4000), slice(4000, 5000), slice(5000, None)

    model = gt.nn.Sequential(
        gt.nn.GTN(
            domains={"time": gt.graphs.time_decay(WINDOW, 0.5), "sensor": gt.graphs.gcn(graph)},
            features={"variable": gt.Dense(2, 4)},
            activation="tanh",
        ),
        gt.nn.Flatten(),
        gt.nn.Linear(gt.TT((WINDOW, SENSORS, 4), (2, 4, 2), rank=4), activation="tanh"),
        gt.nn.Linear(gt.Dense(16, SENSORS)),
    )
    print(model, end="\n\n")
    history = gt.fit(
        model,
        (x[train], y[train]),
        validation=(x[validation], y[validation]),
        epochs=20,
        lr=0.003,
        patience=5,
    )
    print(f"Training loss: {history['loss'][0]:.3f} at first, {history['loss'][-1]:.3f} at last")

    with tempfile.TemporaryDirectory() as folder:
        gt.save(model, folder)
        forecast = gt.predict(gt.load(folder), x[test])
    print("Test MSE on simulated readings, whose noise alone gives 0.090:")
    print(f"  GTN         {np.mean((forecast - y[test]) ** 2):.3f}")
    print(f"  last value  {np.mean((x[test, -1, :, 0] - y[test]) ** 2):.3f}")


if __name__ == "__main__":
    main()
