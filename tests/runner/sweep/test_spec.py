"""Validation of sweep files."""

import pytest

import dmrun
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.option_names import Interface, use_interface
from dmrun.utils.progress import Progress

GAUSSIAN = '[experiment.a]\ngenerator = "gaussian"\n'
IRIS = '[experiment.a]\ndatasets = ["iris"]\n'
# Maps each invalid sweep file to a substring of its error message.
INVALID_SWEEPS = {
    "seed = \n": "line 1",
    "repeat = 2\n" + GAUSSIAN: "unknown key 'repeat'. Did you mean 'repeats'?",
    GAUSSIAN + "gird = {}": "unknown key 'gird' in [experiment.a]. Did you mean 'grid'?",
    "seed = 1": "experiment is missing",
    "repeats = 0\n" + GAUSSIAN: "repeats = 0",
    "repeats = 1000000000\n" + GAUSSIAN: "2,000,000",
    GAUSSIAN + "grid = { sd = [] }": "experiment.a.grid.sd",
    GAUSSIAN + "grid = { sd = [1, -2] }": "[experiment.a]: sd = -2",
    GAUSSIAN + "params = { sd = nan }": "sd = nan",
    GAUSSIAN + "params = { n_clases = 2 }": "Did you mean 'n_classes'?",
    GAUSSIAN + "params = { nuisance = 2 }": "n_features",
    GAUSSIAN + "params = { sd = 1 }\ngrid = { sd = [2] }": "sd is set in both params and grid",
    GAUSSIAN + 'classifiers = ["svn"]': "Did you mean 'svm'?",
    GAUSSIAN + 'measures = ["N2"]': "'N2' requires its paper's prefix",
    GAUSSIAN + "measures = []\nclassifiers = []": "`classifiers` and `measures`",
    GAUSSIAN + 'scale = "unit"': "experiment.a.scale",
    GAUSSIAN + 'like = "a"': "'a' refers to itself",
    GAUSSIAN + 'datasets = ["iris"]': "`datasets` cannot be combined with `generator`",
    GAUSSIAN + '[meta]\ntrain = "a"\ntest = "b"': "[meta]: unknown experiment 'b'",
    GAUSSIAN.replace("gaussian", "gausian"): "Did you mean 'gaussian'?",
    '[experiment.a]\ndatasets = ["absent.csv"]': "[experiment.a]: absent.csv: ",
    '[experiment.a]\ndatasets = ["data/*.csv"]': "[experiment.a]: data/*.csv: ",
    '[experiment.a]\ndatasets = ["C:\\Users\\me.csv"]': "single quotes",
    '[experiment.a]\ndatasets = [{ path = "iris", taget = 1 }]': "Did you mean 'target'?",
    '[experiment.a]\ndatasets = [{ path = "iris", target = "klass" }]': "Did you mean 'class'?",
    GAUSSIAN + '[classifier.custom]\nimport = "absent:Model"': "[classifier.custom]: cannot load",
    GAUSSIAN + '[classifier.svm]\nimport = "sklearn.svm:SVC"': "'svm' is reserved",
    GAUSSIAN + '[classifier.custom]\nimport = "sklearn.svm:SVC"\ngrid.c = [1]': "{'c': 1}",
    IRIS + "grid.label_nose = [0.1]": "Did you mean 'label_noise'?",
    IRIS + "grid.missing = [10]": "missing = 10: input should be less than 1",
    IRIS + "params.rows = 5000": "no dataset is large enough for the transforms: iris(rows=5000)",
    IRIS + "grid.s = [0.5]\n[transform.s]\nimport = 'imblearn.over_sampling:SMOTE'": "s = 0.5",
    IRIS + "[transform.pca]\nimport = 'sklearn.decomposition:PCA'": "classifier's Pipeline",
    IRIS + "[transform.family]\nimport = 'numpy:round'": "'family' is reserved",
    IRIS + "[test.a]\nagainst = 'smv'": "Did you mean 'svm'?",
    IRIS + "[finding.a]\nclaim = ''\nfigure = 'b'\nsql = 'SELECT 1'": "unknown figure 'b'",
}


@pytest.mark.parametrize(("sweep_text", "expected_message"), INVALID_SWEEPS.items())
def test_invalid_sweep_is_rejected_before_store_is_created(
    sweep_text, expected_message, cli, tmp_path
):
    sweep_path = tmp_path / "invalid.toml"
    sweep_path.write_text(sweep_text)
    stderr_text = " ".join(cli("sweep", "invalid.toml", status=2).err.split())
    assert "error: invalid.toml: " in stderr_text
    assert expected_message in stderr_text
    assert {path.name for path in tmp_path.iterdir()} - {"__pycache__"} == {sweep_path.name}


@pytest.mark.parametrize("interface", [Interface.PYTHON, Interface.COMMAND_LINE])
def test_errors_spell_options_as_sweep_keys(interface, tmp_path):
    sweep_path = tmp_path / "sweep.toml"
    sweep_path.write_text(IRIS + 'time = "day"\nfolds.import = "sklearn.model_selection:KFold"')
    with use_interface(interface), pytest.raises(dmrun.InputError, match=r'time = "day".*`folds`'):
        build_plan(sweep_path, Progress())


@pytest.mark.parametrize(
    ("interface", "expected_name"),
    [(Interface.PYTHON, "`repeats`"), (Interface.COMMAND_LINE, "--repeats")],
)
def test_invalid_repeats_override_uses_spelling_of_caller(interface, expected_name):
    with use_interface(interface), pytest.raises(dmrun.InputError, match=f"{expected_name}.*0"):
        build_plan("quick", Progress(), repeats=0)
