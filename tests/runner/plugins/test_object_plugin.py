"""The ids of in-memory objects, and their transfer to other processes."""

import os
import pickle
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from dmrun.runner.plugins import object_plugin
from dmrun.runner.plugins.code_bundle import unload_bundle_modules
from dmrun.runner.plugins.object_plugin import resolve_object
from dmrun.runner.plugins.plugin import Plugin
from dmrun.utils.exceptions import InputError
from tests.support.notebook_cells import run_cells

IMPORTS = """
import collections, dataclasses, enum, functools, logging, re, threading
from pathlib import Path
import numpy as np, pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
"""
# Each source defines `f`, and `f()` returns the number that replaces `@@`.
FUNCTIONS = {
    "body": "def f(): return @@",
    "lambda": "f = lambda: @@",
    "default": "def f(k=@@): return k",
    "keyword default": "def f(*, k=@@): return k",
    "closure": "def make(k): return lambda: k\nf = make(@@)",
    "global": "K = @@\ndef f(): return K",
    "nested global": "K = @@\ndef f(): return sum(K for _ in 'a')",
    "transitive helper": "def h(): return @@\ndef g(): return h()\ndef f(): return g()",
    "recursion": "def g(n): return f(n - 1)\ndef f(n=1): return g(n) if n else @@",
    "partial": "def g(k): return k\nf = functools.partial(g, k=@@)",
    "library wrapper": "@functools.wraps(np.mean)\ndef f(): return @@",
    "lru_cache": "@functools.cache\ndef g(n): return g(n - 1) if n else @@\nf = lambda: g(2)",
    "function attribute": "def f(): return f.k\nf.k = @@",
    "set": "S = {'a', 'b', ('c', @@)}\ndef f(): return max(s[1] for s in S - {'a', 'b'})",
    "set literal": "def f(): return next(k for k in (1, 2) if k in {'a', 'b', 'c', @@})",
    "array": "A = np.zeros(5000)\nA[2500] = @@\ndef f(): return A.sum()",
    "frame": "D = pd.DataFrame({'a': ['x', None, '@@']})\ndef f(): return int(D.a[2])",
    "category": "D = pd.Series(['@@'], dtype='category')\ndef f(): return int(D[0])",
    "distribution": "D = stats.norm(@@)\ndef f(): return D.mean()",
    "pattern": "P = re.compile('@@')\ndef f(): return int(P.search('12')[0])",
    "logger": "L = logging.getLogger('a')\ndef f(): return L.debug('a') or @@",
    "fitted model": "M = Ridge().fit([[0], [1]], [@@, @@])\ndef f(): return M.intercept_",
    "bound method": "class C:\n def m(self): return self.k\nc = C()\nc.k = @@\nf = c.m",
    "base class": "class B:\n k = @@\nclass C(B):\n def __call__(s): return super().k\nf = C()",
    "property": "class C:\n p = property(lambda self: @@)\nf = lambda: C().p",
    "cached_property": "class C:\n p = functools.cached_property(lambda s: @@)\nf = lambda: C().p",
    "dataclass": "@dataclasses.dataclass\nclass C:\n k: int = @@\nf = lambda: C().k",
    "namedtuple": "T = collections.namedtuple('T', 'k')(@@)\nf = lambda: T.k",
    "enum": "class E(enum.Enum):\n A = @@\nf = lambda: E.A.value",
    "docstring that is read": "def f():\n '@@'\n return int(f.__doc__)",
}
PIPELINE = """
def shift(X):
    return X + OFFSET
class Scaler(TransformerMixin, BaseEstimator):
    def __init__(self, factors=None):
        self.factors = factors
    def fit(self, X, y=None):
        return self
    def transform(self, X):
        return X * self.factors
OFFSET = 1
f = make_pipeline(FunctionTransformer(shift), Scaler(np.array([2.0])), Ridge(alpha=3))
"""
CHILD_SCRIPT = """
import pickle, sys
from dmrun.runner.plugins.code_bundle import enable_working_directory_switching
from dmrun.runner.plugins.plugin import Plugin
from tests.support.notebook_cells import run_cells
plugins, cell_lists = pickle.load(sys.stdin.buffer)
ids = [Plugin(in_memory_object=run_cells(*cells)["f"]).id for cells in cell_lists]
enable_working_directory_switching()
pickle.dump(([plugin.load_object()() for plugin in plugins], ids), sys.stdout.buffer)
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    unload_bundle_modules()
    sys.modules.pop("local_helpers", None)


def resolve_source(*cells, has_source=True, **options):
    source = run_cells(IMPORTS, *cells, has_source=has_source)["f"]
    return resolve_object(source, Path.cwd(), **options)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_id_changes_exactly_when_the_value_changes(name):
    first, restarted, edited = (resolve_source(FUNCTIONS[name].replace("@@", k)) for k in "112")
    assert (first.load_object()(), edited.load_object()()) == (1, 2)
    assert first.id == restarted.id != edited.id


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("f = lambda: dict(a=1)", "f = lambda: dict(b=1)"),
        ("f = lambda a, b: a < b", "f = lambda a, b: a <= b"),
        ("f = lambda a, b: a", "f = lambda a, *, b: a"),
        ("f = lambda: 1", "f = lambda: 1.0"),
        ("K = [1]\nf = lambda: K", "K = (1,)\nf = lambda: K"),
        ("K = {1: 0, 2: 0}\nf = lambda: K", "K = {2: 0, 1: 0}\nf = lambda: K"),
        ("g = np.mean\nf = lambda: g", "g = np.median\nf = lambda: g"),
        ("g = np.sin\nf = lambda: g", "g = np.cos\nf = lambda: g"),
        ("def f(a):\n if a:\n  g()\n h()", "def f(a):\n if a:\n  g()\n  h()"),
    ],
)
def test_id_distinguishes_similar_functions(first, second):
    assert resolve_source(first).id != resolve_source(second).id


def test_id_ignores_layout_comments_and_unused_variables():
    compact = "def f(X):\n    try: return np.mean(X)\n    except TypeError: pass"
    verbose = """
        import numpy as np
        unused = threading.Lock()

        def f(X):
            "The mean."
            try:
                # A comment.
                return np.mean(
                    X,
                )
            except TypeError:
                pass
    """
    expected_id = resolve_source(compact).id
    assert resolve_source(verbose).id == expected_id
    assert resolve_source(verbose, has_source=False).id == expected_id
    assert Plugin(in_memory_object=run_cells(IMPORTS, verbose)["f"]).id == expected_id


@pytest.mark.parametrize(
    ("old", "new"),
    [("X + OFFSET", "X - OFFSET"), ("= 1", "= 2"), ("2.0", "2.5"), ("=3", "=4"), ("X *", "X /")],
)
def test_pipeline_id_covers_nested_parameters_and_code(old, new):
    assert resolve_source(PIPELINE).id != resolve_source(PIPELINE.replace(old, new)).id


def test_fitting_an_estimator_does_not_change_its_id():
    fitted = resolve_source(PIPELINE, "f.fit(np.eye(2), [0, 1]).predict(np.eye(2))")
    assert fitted.id == resolve_source(PIPELINE).id


def test_id_covers_library_versions(monkeypatch):
    plugin = resolve_source("f = lambda X: stats.skew(X)")
    assert plugin.library_versions["numpy"] == np.__version__
    monkeypatch.setattr("dmrun.runner.plugins.plugin.find_library_versions", lambda _: {"a": "1"})
    upgraded = resolve_source("f = lambda X: stats.skew(X)")
    assert upgraded.code_id == plugin.code_id
    assert upgraded.id != plugin.id


def test_imported_module_is_identified_by_the_attributes_in_use(project_directory):
    def resolve_with_module(source, statement=""):
        (project_directory / "local_helpers.py").write_text(source + "\ndef g(): return K")
        sys.modules.pop("local_helpers", None)
        return resolve_source("import local_helpers", statement, "f = lambda: local_helpers.g()")

    original = resolve_with_module("K = 1")
    assert resolve_with_module("import threading\nK = 1\nlock = threading.Lock()").id == original.id
    patched = resolve_with_module("K = 1", "local_helpers.K = 2")
    assert patched.load_object()() == 2
    assert patched.id == resolve_with_module("K = 2").id != original.id
    assignment = "def f():\n local_helpers.K = 3\n return local_helpers.g()"
    assert resolve_source("import local_helpers", assignment).load_object()() == 3
    assert sys.modules["local_helpers"].K == 2


def test_local_module_with_the_name_of_a_library_is_identified_by_its_code(monkeypatch):
    def resolve_module_function(source):
        module = types.ModuleType("rich")
        module.__file__ = "/project/rich.py"
        monkeypatch.setitem(sys.modules, "rich", module)
        exec(source, vars(module))
        return resolve_object(module.f, Path.cwd())

    first = resolve_module_function("def f(): return 1")
    assert resolve_module_function("def f(): return 2").id != first.id


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize(
    ("file_name", "source"),
    [
        ("local_helpers.py", "def f():\n import local_helpers\n return local_helpers.K"),
        ("w1.txt", "f = lambda: open('w1.txt').read()"),
        ("w1.txt", "f = lambda k=1: open(f'w{k}.txt').read()"),
        ("w1.txt", "PATH = Path('w1.txt')\nf = lambda: PATH.read_text()"),
        ("w1.txt", "f = functools.partial(np.loadtxt, fname='w1.txt')"),
    ],
)
def test_id_covers_files_that_the_function_reads(project_directory, file_name, source, has_source):
    ids = []
    for contents in ("K = 1", "K = 1", "K = 2"):
        (project_directory / file_name).write_text(contents)
        ids.append(resolve_source(source, has_source=has_source).id)
    assert ids[0] == ids[1] != ids[2]


def test_id_ignores_a_file_that_the_function_writes(project_directory):
    source = f"LOG = '{project_directory}/calls.txt'\nf = lambda: open(LOG, 'a').close()"
    plugin = resolve_source(source)
    plugin.load_object()()
    assert (project_directory / "calls.txt").exists()
    assert resolve_source(source).id == plugin.id


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("lock = threading.Lock()\ng = lambda: lock\nf = lambda: g()", "`g -> lock`"),
        ("rows = (row for row in [1])\nf = lambda: next(rows)", "`rows`.*generator"),
        ("f = lambda: globals().get('K')", r"globals\(\)"),
        ("f = lambda: eval('K')", r"eval\(\)"),
        ("def f():\n from __main__ import K", "imports __main__"),
        ("class C:\n def __setstate__(self, state): 1 / 0\nf = C()\nf.k = 1", "ZeroDivisionError"),
        ("A = np.zeros(100_000)\nf = lambda: A", "0.8 MB"),
    ],
)
def test_unsupported_object_is_rejected(source, expected_message, monkeypatch):
    monkeypatch.setattr(object_plugin, "MAX_PLUGIN_DATA_BYTES", 100_000)
    function = run_cells(IMPORTS, source)["f"]
    with pytest.raises(InputError, match=expected_message):
        resolve_object(function, Path.cwd())


def test_unidentifiable_object_matches_no_other_id():
    function = run_cells("f = lambda: eval('K')")["f"]
    assert Plugin(in_memory_object=function).id != Plugin(in_memory_object=function).id


def test_copy_is_independent_of_the_original():
    namespace = run_cells("K = 1\nclass C:\n def __call__(self): return K")
    plugin = resolve_object(namespace["C"], Path.cwd())
    namespace["K"] = 2
    assert (plugin.load_object()()(), namespace["C"]()()) == (1, 2)


def test_each_transfer_resets_the_state():
    plugin = resolve_source("rng = np.random.default_rng(0)\nf = lambda: rng.random()")
    value = plugin.load_object()()
    assert plugin.load_object()() != value
    assert pickle.loads(pickle.dumps(plugin)).load_object()() == value


def test_global_random_state_is_not_copied():
    plugin = resolve_source("D = stats.norm()\nf = lambda: np.random.seed(0) or D.rvs()")
    assert plugin.load_object()() == np.random.RandomState(0).normal()


def test_settings_and_object_load_identical_classes():
    namespace = run_cells(IMPORTS, "class E(enum.Enum):\n A = 1\n B = 2\nf = lambda e: e is E.A")
    first, second = (
        resolve_object(namespace["f"], Path.cwd(), settings={"e": member})
        for member in namespace["E"]
    )
    assert first.id != second.id
    copy = pickle.loads(pickle.dumps(first))
    assert copy.load_object()(**copy.settings)


def test_source_text_has_helpers_classes_and_lambdas():
    source_text = resolve_source(PIPELINE).source_text
    assert "def shift(X):\n    return X + OFFSET" in source_text
    assert source_text.count("class Scaler(TransformerMixin, BaseEstimator):") == 1
    assert resolve_source("g, f, h = lambda: 1, lambda: 2, lambda: 3").source_text == "lambda: 2"
    assert resolve_source("f = lambda: 2", has_source=False).source_text is None


@pytest.mark.slow
def test_new_process_computes_equal_ids_and_needs_no_original_files(project_directory):
    cell_lists = [(IMPORTS, source.replace("@@", "1")) for source in FUNCTIONS.values()]
    cell_lists.append(("import numba\nK = 1\n@numba.njit\ndef f(): return K",))
    plugins = [resolve_source(*cells) for cells in cell_lists]
    cell_lists.append((IMPORTS, PIPELINE))
    expected_ids = [plugin.id for plugin in (*plugins, resolve_source(PIPELINE))]

    (project_directory / "local_helpers.py").write_text("def g(): return int(open('k.txt').read())")
    (project_directory / "k.txt").write_text("1")
    plugins.append(resolve_source("def f():\n import local_helpers\n return local_helpers.g()"))
    unload_bundle_modules()
    plugins.append(resolve_source("import local_helpers\nf = lambda: local_helpers.g()"))
    for path in project_directory.iterdir():
        path.unlink()

    child = subprocess.run(
        [sys.executable, "-c", CHILD_SCRIPT],
        input=pickle.dumps((plugins, cell_lists)),
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": str(Path(__file__).parents[3])},
        check=True,
    )
    values, ids = pickle.loads(child.stdout)
    assert values == [1] * len(plugins)
    assert ids == expected_ids
