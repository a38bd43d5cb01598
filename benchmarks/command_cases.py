"""The inputs and the cases that `benchmarks.commands` times."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import dmrun


class InputShape(NamedTuple):
    """The size of a generated input file."""

    row_count: int
    feature_count: int
    class_count: int


class TimingCase(NamedTuple):
    """A use of dmrun, and the baseline with which it is compared.

    Attributes
    ----------
    invocation : str
        The arguments of a command, or the Python code that calls a function.
    baseline_code : str
        Python code that runs another library's equivalent. If there is none, it does only the
        unavoidable work, such as imports, and is a lower bound on the time.
    """

    invocation: str
    baseline_code: str


INPUT_FILE = "input.csv"
# A store that is deleted before each run of a command that names it.
EMPTY_STORE = "empty_store"
INPUT_SHAPES = {
    "small": InputShape(200, 6, 2),
    "large": InputShape(8000, 15, 3),
    "wide": InputShape(150, 800, 2),
    "many-class": InputShape(1500, 12, 25),
    "categorical": InputShape(1500, 15, 2),
}
CATEGORY_LEVELS = np.array(list("abcde"))


def write_input_file(input_name: str, seed: int) -> None:
    """Generate the dataset `input_name` of `INPUT_SHAPES` from `seed`, as `INPUT_FILE`."""
    row_count, feature_count, class_count = INPUT_SHAPES[input_name]
    X, y = dmrun.generate(
        "broad", n_samples=row_count, n_features=feature_count, n_classes=class_count, seed=seed
    )
    if input_name == "categorical":
        ranks = X.argsort(axis=0).argsort(axis=0)
        X = CATEGORY_LEVELS[ranks * len(CATEGORY_LEVELS) // row_count]
    pd.DataFrame(X).add_prefix("f").assign(label=y).to_csv(INPUT_FILE, index=False)


NUMERIC_IMPORTS = "import numba, pandas, scipy.linalg"
SKLEARN_IMPORTS = f"{NUMERIC_IMPORTS}, sklearn.tree"
CHART_IMPORTS = "import pandas, duckdb, matplotlib.figure"
PYMFE_IRIS_CODE = """from pymfe.mfe import MFE
from sklearn.datasets import load_iris
MFE(groups=["complexity"]).fit(*load_iris(return_X_y=True)).extract()"""
RAY_STARTUP_CODE = f"""{CHART_IMPORTS}
from dmrun.runner.cluster.ray_backend.session import open_ray_session
with open_ray_session(None, None):
    import ray
    ray.get([ray.remote(lambda: exec("{SKLEARN_IMPORTS}")).remote() for _ in range(2)])"""
MEAN_ERROR_QUERY = "SELECT classifier, avg(error) FROM errors GROUP BY ALL"

BUNDLED_COMMAND_CASES = {
    "--help": TimingCase("--help", "import typer, rich.console"),
    "list": TimingCase("list", "import numba, pandas"),
    "generate": TimingCase("generate gaussian -o generated.csv", "import pandas"),
    "measure iris": TimingCase("measure iris", PYMFE_IRIS_CODE),
    "evaluate iris": TimingCase("evaluate iris", SKLEARN_IMPORTS),
    "predict heart": TimingCase("predict heart", SKLEARN_IMPORTS),
    "explain heart": TimingCase("explain heart", SKLEARN_IMPORTS),
    "compile": TimingCase("compile", SKLEARN_IMPORTS),
    "competence": TimingCase("competence", "import numba, pandas"),
    "sweep quick": TimingCase(f"sweep quick --store {EMPTY_STORE}", RAY_STARTUP_CODE),
    "sweep, nothing pending": TimingCase("sweep quick", "import numba, pandas, duckdb"),
    "status": TimingCase("status", "import duckdb, typer"),
    "sql": TimingCase(f"sql '{MEAN_ERROR_QUERY}'", "import duckdb, typer"),
    "tune": TimingCase("tune", CHART_IMPORTS),
    "report": TimingCase("report", CHART_IMPORTS),
    "merge": TimingCase(f"merge results --store {EMPTY_STORE}", CHART_IMPORTS),
}

READ_INPUT_CODE = f"pandas.read_csv('{INPUT_FILE}')"
NUMERIC_READ_CODE = f"{NUMERIC_IMPORTS}; {READ_INPUT_CODE}"
SKLEARN_READ_CODE = f"{SKLEARN_IMPORTS}; {READ_INPUT_CODE}"
INPUT_COMMAND_CASES = {
    "measure": TimingCase(f"measure {INPUT_FILE}", SKLEARN_READ_CODE),
    "hardness": TimingCase(f"hardness {INPUT_FILE}", NUMERIC_READ_CODE),
    "evaluate": TimingCase(f"evaluate {INPUT_FILE}", SKLEARN_READ_CODE),
    "explain": TimingCase(f"explain {INPUT_FILE}", SKLEARN_READ_CODE),
    "predict": TimingCase(f"predict {INPUT_FILE}", SKLEARN_READ_CODE),
    "train": TimingCase(f"train {INPUT_FILE} --output model.dmrun", NUMERIC_READ_CODE),
    "classify": TimingCase(f"classify model.dmrun {INPUT_FILE}", NUMERIC_READ_CODE),
    "select-features": TimingCase(f"select-features {INPUT_FILE}", NUMERIC_READ_CODE),
    "select-rows": TimingCase(f"select-rows {INPUT_FILE}", SKLEARN_READ_CODE),
    "report FILE": TimingCase(
        f"report {INPUT_FILE}", f"{SKLEARN_IMPORTS}, matplotlib.figure; {READ_INPUT_CODE}"
    ),
}

# Runs before each function case. The baselines' times exclude the computation of X_scaled.
SETUP_CODE = f"""import dmrun, numpy, pandas
X = {READ_INPUT_CODE}
y = X.pop("label").to_numpy()
X_encoded = pandas.get_dummies(X).to_numpy(float)
X_scaled = (X_encoded - X_encoded.mean(axis=0)) / (X_encoded.std(axis=0) + 1e-12)"""

BUNDLED_FUNCTION_CASES = {
    "dmrun.generate": TimingCase(
        "dmrun.generate('gaussian', n_samples=100_000, n_features=20)",
        "from sklearn.datasets import make_classification; make_classification(100_000, 20)",
    ),
    "dmrun.competence": TimingCase(
        "dmrun.competence()",
        "from dmrun.runner.meta.atlas.tables import DATASETS_TABLE_PATH\n"
        "pandas.read_parquet(DATASETS_TABLE_PATH)",
    ),
    "dmrun.sweep, nothing pending": TimingCase(
        "dmrun.sweep('quick')", "pandas.read_parquet('results/parts')"
    ),
    "dmrun.open_store": TimingCase(
        f"dmrun.open_store().sql('{MEAN_ERROR_QUERY}')",
        "import duckdb\n"
        f"duckdb.connect('results/results.duckdb', True).sql('{MEAN_ERROR_QUERY}').df()",
    ),
}

DEFAULT_SVM_CODE = """from sklearn import model_selection, svm
model_selection.cross_val_score(svm.SVC(), X_scaled, y, cv=10)"""
DEFAULT_CATBOOST_CODE = """from catboost import CatBoostClassifier
CatBoostClassifier(verbose=0, allow_writing_files=False).fit(X_scaled, y).predict(X_scaled)"""
INPUT_FUNCTION_CASES = {
    "dmrun.measure": TimingCase(
        "dmrun.measure(X, y)",
        "from pymfe.mfe import MFE; MFE(groups=['complexity']).fit(X_scaled, y).extract()",
    ),
    "dmrun.hardness": TimingCase(
        "dmrun.hardness(X, y)",
        "from sklearn.neighbors import NearestNeighbors\n"
        "NearestNeighbors().fit(X_scaled).kneighbors()",
    ),
    "dmrun.evaluate": TimingCase("dmrun.evaluate(X, y, classifiers='thesis')", DEFAULT_SVM_CODE),
    "dmrun.explain": TimingCase("dmrun.explain(X, y)", DEFAULT_CATBOOST_CODE),
    "dmrun.predict": TimingCase("dmrun.predict(X, y)", DEFAULT_SVM_CODE),
    "dmrun.Classifier": TimingCase(
        "dmrun.Classifier().fit(X, y).predict(X)", DEFAULT_CATBOOST_CODE
    ),
    "dmrun.FeatureSelector": TimingCase(
        "dmrun.FeatureSelector().fit(X, y)",
        "from sklearn.feature_selection import mutual_info_classif\n"
        "mutual_info_classif(X_scaled, y)",
    ),
    "dmrun.RowSelector": TimingCase(
        "dmrun.RowSelector().fit_resample(X, y)",
        "from imblearn.under_sampling import EditedNearestNeighbours\n"
        "EditedNearestNeighbours(n_neighbors=7).fit_resample(X_scaled, y)",
    ),
}
