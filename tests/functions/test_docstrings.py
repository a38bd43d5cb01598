import inspect
import re

import pytest

import dmrun
from dmrun import functions

PUBLIC_CALLABLES = [
    *(getattr(functions, name) for name in functions.__all__),
    dmrun.load_model,
    dmrun.Classifier,
    dmrun.Classifier.fit,
    dmrun.Classifier.score,
    dmrun.FeatureSelector,
    dmrun.FeatureSelector.fit,
    dmrun.RowSelector,
    dmrun.RowSelector.fit_resample,
]


@pytest.mark.parametrize("function", PUBLIC_CALLABLES, ids=lambda function: function.__qualname__)
def test_docstring_documents_every_parameter(function):
    section = re.search(r"Parameters\n-+\n(.*?)\n\n", inspect.getdoc(function), re.DOTALL)[1]
    entries = re.findall(r"^\**(\w[\w, ]*)", section, re.MULTILINE)
    documented_names = {name.strip() for entry in entries for name in entry.split(",")}
    assert documented_names == set(inspect.signature(function).parameters) - {"self"}
