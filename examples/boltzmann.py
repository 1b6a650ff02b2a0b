"""Map a restricted Boltzmann machine to a Tensor-Train, round it, and compare their distributions.

python examples/boltzmann.py [--backend NAME]

The data is simulated: 4 × 4 pictures of bars or stripes. All 65,536 probabilities are compared with
the machine's own. The last line of output is JSON.
"""

import json

import numpy as np
from scipy.special import softmax

import gtnly as gt
from arguments import parsed


def main():
    args = parsed(__doc__, data=False, epochs=300)
    states = np.indices([2] * 16).reshape(16, -1).T
    pictures = states.reshape(-1, 4, 4)
    real = (pictures == pictures[:, :1]).all((1, 2)) | (pictures == pictures[..., :1]).all((1, 2))
    machine = gt.models.RBM(16, 16).fit(np.tile(states[real], (16, 1)), epochs=args.epochs)
    truth, exact = softmax(gt.predict(machine, states).astype(float)), machine.to_train()

    results = {}
    print(f"{'rank':>5}{'numbers':>9}{'distance':>10}{'on the data':>13}   first picture")
    for model in [exact, *map(exact.round, (32, 16, 8, 4))]:
        chances, rank = model.probability(states), max(model.rank)
        results[rank] = np.abs(chances - truth).sum() / 2  # total variation
        print(
            f"{rank:>5}{model.num_parameters():>9,}{results[rank]:>10.1e}"
            f"{chances[real].sum():>13.1%}{chances[0]:>16.5f}"
        )
    for title, model in {"Exact samples": exact, "Samples at rank 16": exact.round(16)}.items():
        print(f"\n{title}")
        for rows in model.sample(10).reshape(-1, 4, 4).swapaxes(0, 1):
            print(*("".join(".#"[bit] for bit in row) for row in rows), sep="  ")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
