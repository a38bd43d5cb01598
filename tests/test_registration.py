"""A new measure, generator or classifier needs one new file, and no other change."""

import io

import pandas as pd
import pytest

from tests.support.helpers import copy_package, run_dmrun

SOURCE_BY_PATH = {
    "measures/descriptive/ranges.py": '''
from dmrun.measures.registry import register_measure

@register_measure("extra", "the largest range of a feature")
def max_range(context):
    """The largest range of a feature."""
    return (context.X.max(axis=0) - context.X.min(axis=0)).max()
''',
    "generators/steps.py": '''
import numpy as np
from dmrun.generators.registry import register_generator

@register_generator()
def steps(rng, class_counts, feature_count, *, step_size: float = 1.0):
    """Each class is one point."""
    positions = np.repeat(np.arange(len(class_counts)) * step_size, class_counts)
    return positions[:, None] + np.zeros(feature_count)
''',
    "learning/classifiers/constant.py": """
import numpy as np
from dmrun.learning.classifiers.registry import register_classifier
from dmrun.learning.models.linear_model.linear import LinearModel

def fit_model(view, train_mask, params):
    coefficients = np.zeros((view.X.shape[1], view.class_count))
    return LinearModel(coefficients, -np.arange(view.class_count))

register_classifier("constant", "Always the first class", fit_model=fit_model, score_type="logits")
""",
}


@pytest.mark.extended
def test_commands_discover_components_in_new_files(tmp_path):
    package_directory = copy_package(tmp_path)
    for path, source in SOURCE_BY_PATH.items():
        (package_directory / path).write_text(source)
    env = {"PYTHONPATH": str(package_directory.parent)}

    def read_output(*arguments):
        process = run_dmrun(*arguments, "--format", "csv", cwd=tmp_path, env=env)
        return pd.read_csv(io.StringIO(process.stdout))

    assert {"max_range", "steps", "constant"} <= set(read_output("list").name)
    run_dmrun("generate", "steps", "step_size=2", "-o", "a.csv", cwd=tmp_path, env=env)
    assert read_output("measure", "a.csv", "--only", "max_range", "--scale", "none").value[0] == 4
    assert read_output("evaluate", "a.csv", "--classifiers", "constant").error.round(3)[0] == 0.667
    # The atlas lacks the new components, and must still predict the others.
    assert len(read_output("predict", "iris")) == 13
