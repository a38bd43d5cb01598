"""Content for the loopback servers, and helpers that fetch it."""

import numpy as np

from dmrun.datasets.paths import resolve_dataset_path
from dmrun.datasets.remote.session import use_download_session
from dmrun.utils.progress import NoticeCollector

ROW_COUNT = 60
SECRET = "s3cr3t"


def make_csv(seed=0):
    """Return a table with the columns ``x1``, ``x2`` and ``outcome``."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=ROW_COUNT)
    lines = [
        f"{rng.normal(label):.3f},{rng.normal():.3f},{['ill', 'well'][label]}\n" for label in labels
    ]
    return "".join(["x1,x2,outcome\n", *lines]).encode()


def make_arff(seed=0):
    """Return `make_csv`, followed by a column ``serial`` of noise and a copy of the target."""
    header = ["@relation clinic", "@attribute x1 numeric", "@attribute x2 numeric"]
    header += ["@attribute outcome {ill,well}", "@attribute serial numeric"]
    header += ["@attribute class {ill,well}", "@data"]
    rng = np.random.default_rng(seed + 1)
    rows = make_csv(seed).decode().splitlines()[1:]
    lines = [f"{row},{rng.normal():.3f},{row.split(',')[-1]}" for row in rows]
    return "\n".join([*header, *lines, ""]).encode()


def make_test_folds(repeat_count=1, fold_count=3):
    """Return random test folds of shape (repeat_count, ROW_COUNT)."""
    rng = np.random.default_rng(0)
    return np.array([rng.permutation(ROW_COUNT) % fold_count for _ in range(repeat_count)])


def fetch_content(source):
    """Return the content of `source` in a new session, and the codes of the notices."""
    listener = NoticeCollector()
    with use_download_session(listener):
        content = resolve_dataset_path(source).read_bytes()
    return content, [notice.code for notice in listener.notices]


def list_files(directory):
    """Return the files at any depth in `directory`."""
    return sorted(path for path in directory.rglob("*") if path.is_file())


def find_text(directory, text):
    """Return the files in `directory` whose path or content contains `text`."""
    return [
        path
        for path in list_files(directory)
        if text in str(path.relative_to(directory)) or text.encode() in path.read_bytes()
    ]
