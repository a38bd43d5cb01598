import os
import subprocess
import sys

import pytest

# Runs the kernels in the order of its arguments, and prints their results in a fixed order.
KERNEL_ORDER_SCRIPT = """
import sys
import numpy as np
from dmrun.learning.models.gaussian_mixture import MixtureComponents, compute_log_density
from dmrun.learning.numerics.distances import PairwiseDistances

X = np.random.default_rng(0).normal(size=(200, 8))
mixture = MixtureComponents(X[:1], X[None, 1:2], np.zeros(1))
kernel_calls = {
    "exact": lambda: PairwiseDistances(X).matrix,
    "fast_math": lambda: compute_log_density(X.T.copy(), mixture, np.empty((1, 200))),
}
results = {name: kernel_calls[name]().tolist() for name in sys.argv[1:]}
print(sorted(results.items()))
"""


@pytest.mark.extended
def test_kernel_results_are_independent_of_compilation_order(tmp_path):
    def run_kernels(*kernel_names):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / kernel_names[0])}
        command = [sys.executable, "-P", "-c", KERNEL_ORDER_SCRIPT, *kernel_names]
        return subprocess.check_output(command, env=environment)

    # Asserting on a variable stops pytest from computing a slow diff of the long outputs.
    are_outputs_equal = run_kernels("exact", "fast_math") == run_kernels("fast_math", "exact")
    assert are_outputs_equal
