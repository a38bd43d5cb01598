"""Compare the blend with CatBoost and TF-IDF on high-cardinality features and text.

    python -m benchmarks.levels peers|dmrun FILE...

Each FILE is Parquet, with its target in the column ``class``. All methods train on the same three
quarters of its rows, and are scored on the others. ``peers`` requires ``pip install catboost``.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dmrun
from benchmarks.corpus import TARGET_COLUMN, get_non_numeric_columns

# A column with more distinct values gets TF-IDF features in addition to its one-hot encoding.
MAX_ONE_HOT_ONLY_LEVEL_COUNT = 32
LOGISTIC_PARAM_GRID = {"logisticregression__C": [0.3, 1, 3, 10, 30]}


def is_text_column(values: pd.Series) -> bool:
    """Return whether most `values` are distinct, and they average more than two words."""
    return values.nunique() > len(values) / 2 and values.str.count(" ").mean() > 1


def predict_with_catboost(
    X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame, string_columns: list[str]
) -> np.ndarray:
    """Predict `X_test` with CatBoost, which gets each of `string_columns` as text or a category."""
    from catboost import CatBoostClassifier

    text_columns = [column for column in string_columns if is_text_column(X_train[column])]
    categorical_columns = [column for column in string_columns if column not in text_columns]
    model = CatBoostClassifier(verbose=False, allow_writing_files=False, thread_count=1)
    model.fit(X_train, y_train, cat_features=categorical_columns, text_features=text_columns)
    return model.predict(X_test).ravel()


def predict_with_tfidf(
    X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame, string_columns: list[str]
) -> np.ndarray:
    """Predict `X_test` by logistic regression, with one-hot and TF-IDF `string_columns`."""
    numeric_columns = [column for column in X_train if column not in string_columns]
    transformers: list[tuple[str, object, list[str] | str]] = [
        ("one_hot", OneHotEncoder(handle_unknown="ignore"), string_columns),
        ("numeric", make_pipeline(SimpleImputer(), StandardScaler()), numeric_columns),
    ]
    for index, column in enumerate(string_columns):
        if X_train[column].nunique() > MAX_ONE_HOT_ONLY_LEVEL_COUNT:
            vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
            transformers.append((f"tfidf_{index}", vectorizer, column))
    pipeline = make_pipeline(ColumnTransformer(transformers), LogisticRegression(max_iter=500))
    search = GridSearchCV(pipeline, LOGISTIC_PARAM_GRID, cv=3)
    return search.fit(X_train, y_train).predict(X_test)


def run_baselines(
    X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each baseline, and its predictions for `X_test`."""
    string_columns = get_non_numeric_columns(X_train)
    fill_values = dict.fromkeys(string_columns, "")
    X_train = X_train.fillna(fill_values)
    X_test = X_test.fillna(fill_values)
    yield "tfidf_logistic", predict_with_tfidf(X_train, y_train, X_test, string_columns)
    yield "catboost", predict_with_catboost(X_train, y_train, X_test, string_columns)


def run_dmrun(
    X_train: pd.DataFrame, y_train: pd.Series, X_test: pd.DataFrame
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of the blend, and its predictions for `X_test`."""
    yield "blend", dmrun.Classifier().fit(X_train, y_train).predict(X_test)


METHOD_GROUPS = {"peers": run_baselines, "dmrun": run_dmrun}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method_group", choices=METHOD_GROUPS)
    parser.add_argument("paths", nargs="+", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    run_methods = METHOD_GROUPS[arguments.method_group]
    for path in arguments.paths:
        X = pd.read_parquet(path)
        y = X.pop(TARGET_COLUMN)
        X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
        start_time = time.perf_counter()
        for method_name, predicted_labels in run_methods(X_train, y_train, X_test):
            error = (predicted_labels != y_test).mean()
            seconds = time.perf_counter() - start_time
            print(f"{path.stem}: {method_name} {error:.4f} in {seconds:.0f} s", flush=True)
            start_time = time.perf_counter()


if __name__ == "__main__":
    main()
