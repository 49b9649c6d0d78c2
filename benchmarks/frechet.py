"""Compare our Frechet distance with StoryBench's function, which needs absl-py and SciPy below 1.18.

python benchmarks/frechet.py STORYBENCH_CHECKOUT
"""

import argparse
import sys
import time
import warnings
from statistics import median

import numpy as np
from timing import print_header, print_row

from mugen_story.evaluation.statistics import frechet_distance

# (samples per distribution, dimensions, constant dimensions)
CASES = ((3000, 2048, 0), (3000, 2048, 8), (200, 2048, 0), (744, 400, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("storybench")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    sys.path.insert(0, arguments.storybench)
    from metrics.utils import get_frechet_dist

    warnings.simplefilter("ignore")
    print_header("Samples", "Dimensions", "Official, CPU s", "Ours, CPU s", "Ratio", "Relative difference")
    for sample_count, dimensions, constant_count in CASES:
        sample_normal = np.random.default_rng(0).standard_normal
        mixing_matrix = sample_normal((dimensions, dimensions)) / np.sqrt(dimensions)
        mixing_matrix[:, :constant_count] = 0
        real, fake = ((scale * sample_normal((sample_count, dimensions)) @ mixing_matrix).clip(0) for scale in (1, 1.1))
        seconds, values = {get_frechet_dist: [], frechet_distance: []}, {}
        for function in list(seconds) * arguments.rounds:  # interleaved, so that load spikes affect both
            start_time = time.process_time()
            values[function] = function(real, fake)
            seconds[function].append(time.process_time() - start_time)
        reference_seconds, our_seconds = map(median, seconds.values())
        difference = abs(values[frechet_distance] / values[get_frechet_dist] - 1)
        shape = f"{dimensions:,}, {constant_count} constant" if constant_count else f"{dimensions:,}"
        print_row(
            f"{sample_count:,}",
            shape,
            f"{reference_seconds:.2f}",
            f"{our_seconds:.3f}",
            f"{reference_seconds / our_seconds:.1f}x",
            f"{difference:.0e}",
        )


if __name__ == "__main__":
    main()
