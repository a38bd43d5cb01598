import json

import pytest

import dmrun
from dmrun.runner.plugins.object_plugin import resolve_object
from dmrun.runner.sweep.plugin_records import get_plugin_sources, redact_secrets
from tests.support.notebook_cells import run_cells
from tests.support.store_history import run_made_up_sweep

SWEEP_TEXT = """
classifiers = ['nb', 'knn']
measures = "size"
measure.size.import = "custom:size"
experiment.made.generator = "gaussian"
meta = { test = "made", estimator.import = "sklearn.linear_model:Ridge" }
"""
MODULE_SOURCE = """import numpy
import helpers
API_TOKEN = "abc123"

def size(X, y):
    return len(open("table.txt").read()) * helpers.FACTOR
"""


@pytest.mark.slow
def test_run_records_source_and_libraries_but_no_data_or_secret(tmp_path):
    (tmp_path / "custom.py").write_text(MODULE_SOURCE)
    (tmp_path / "helpers.py").write_text("FACTOR = 2  # é", encoding="utf-8")
    (tmp_path / "table.txt").write_text("private rows")
    store = run_made_up_sweep(tmp_path / "results", SWEEP_TEXT)
    [text] = dmrun.sql("SELECT plugins FROM runs", store).plugins
    record = json.loads(text)
    assert record["sources"] == {
        "custom.py": MODULE_SOURCE.replace("abc123", "<redacted>"),
        "helpers.py": "FACTOR = 2  # é",
    }
    plugin, meta_plugin = record["plugins"]
    assert "scikit-learn" in meta_plugin["libraries"]
    assert plugin["import"] == "custom:size"
    assert "numpy" in plugin["libraries"]
    assert "table.txt" in plugin["files"]
    assert "private rows" not in text


def test_source_of_notebook_object_is_recorded(tmp_path):
    source = "def size(X, y):\n    return len(X)"
    plugin = resolve_object(run_cells(source)["size"], tmp_path)
    assert source in get_plugin_sources(plugin, "object:size")["object:size"]


@pytest.mark.parametrize(
    "template",
    [
        "API_KEY = '{}'",
        'connect(user="me", password="{}")',
        'db_password: str = """{}"""',
        "headers = {{'X-Auth-Token': '{}'}}",
        'os.environ["AWS_SECRET_ACCESS_KEY"] = "{}"',
        'os.getenv("SERVICE_TOKEN", "{}")',
    ],
)
def test_redact_secrets_replaces_secret_literal(template):
    assert redact_secrets(template.format("s3cr3t")) == template.format("<redacted>")


def test_redact_secrets_removes_credentials_of_url():
    source = 'URL = "https://me:s3cr3t@localhost/a.csv?signature=s3cr3t"'
    assert redact_secrets(source) == 'URL = "https://localhost/a.csv?***"'


def test_redact_secrets_leaves_other_code():
    source = 'f(token_pattern=r"\\w+", key="name")\nif token == "a":\n    secret = read("path")'
    assert redact_secrets(source) == source
