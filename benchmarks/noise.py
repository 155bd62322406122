"""What noise on a layer, or in few dimensions, saves.

    HEATTHEORY_DATA=... python -m benchmarks.noise

It gives the rate of ResNet-20 on noisy samples in processor time, drawing them included.
"""

import time

import numpy as np

from benchmarks.nets import load_case
from empirical import Noise
from empirical._engine.ambient import own_torch_state
from empirical._engine.keys import children, normals
from empirical._work.noisy import prepare_with_noise
from empirical._work.run import cohorts_at

NOISES = {
    "round, on the input": None,
    "frequencies(8)": Noise.frequencies(8),
    **{name: Noise.layer(name) for name in ("layer1", "layer2", "layer3")},
}
SAMPLES = 512


def main() -> None:
    model, images, labels = load_case("resnet20", 1)
    for name, noise in NOISES.items():
        with own_torch_state():
            problem = prepare_with_noise(model, images, labels, {}, noise)
            ((_, cohort),) = cohorts_at(problem, np.array([0]))
            owner, keys = children(cohort.keys, SAMPLES)
            started = time.process_time()
            cohort.ask(owner, normals(keys, cohort.origins), np.full(SAMPLES, 0.05))
            rate = SAMPLES / (time.process_time() - started)
        print(f"{name}: n = {cohort.dim:,}, {rate:,.0f} evaluations a second", flush=True)


if __name__ == "__main__":
    main()
