"""The manual's links resolve, its examples run, and its generated page is current."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.reports.measure_reference import format_measure_reference
from tests.support.helpers import make_blobs
from tests.support.shared_ray import run_shared_sweep

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
# The commands on these pages need a cluster, the corpus or many minutes.
UNRUNNABLE_PAGE_NAMES = {"clusters.md", "benchmarks.md", "findings.md"}
RUNNABLE_PAGE_PATHS = [path for path in PAGE_PATHS if path.name not in UNRUNNABLE_PAGE_NAMES]
# The examples on these pages read the results of `dmrun sweep quick`.
QUICK_STORE_PAGE_NAMES = {"README.md", "prediction.md", "selection.md", "sql.md", "studies.md"}

CODE_BLOCK_PATTERN = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME_COMMENT_PATTERN = re.compile(r"# (\S+\.\w+)\n")
# The thesis sweep is excluded because it takes many minutes.
COMMAND_PATTERN = re.compile(r"^dmrun (?!sweep \S*thesis)(.*)", re.MULTILINE)
HEADING_PATTERN = re.compile(r"^#+ (.+)", re.MULTILINE)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!https?:)([^)]+)\)")

STUDY_FILE_COUNT = 20


def read_prose(page_path):
    """Return the text of `page_path` without its code blocks, whose comments resemble headings."""
    return CODE_BLOCK_PATTERN.sub("", page_path.read_text())


def list_anchors(page_path):
    """Return the anchors that GitHub generates for the headings of `page_path`."""
    headings = HEADING_PATTERN.findall(read_prose(page_path))
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_broken_links(page_path):
    """Return the relative links in `page_path` whose file or anchor does not exist."""
    broken_links = []
    for link in RELATIVE_LINK_PATTERN.findall(read_prose(page_path)):
        relative_path, _, anchor = link.partition("#")
        target_path = page_path.parent / relative_path if relative_path else page_path
        if not target_path.exists() or (anchor and anchor not in list_anchors(target_path)):
            broken_links.append(link)
    return broken_links


def write_example_datasets(directory):
    """Write the CSV files that the manual's examples read."""
    (directory / "data").mkdir()
    for seed, dataset_name in enumerate(["patients", "visits"]):
        X, y = make_blobs(row_count=120, feature_count=4, class_count=2, seed=seed)
        frame = pd.DataFrame(X).add_prefix("f")
        frame["outcome"] = np.array(["ill", "well"])[y]
        frame["town"] = np.resize(["a", "b", "c"], len(frame))
        frame.to_csv(directory / f"data/{dataset_name}.csv")
    frame.drop(columns="outcome").to_csv(directory / "new.csv")

    (directory / "files").mkdir()
    for seed in range(STUDY_FILE_COUNT):
        X, y = make_blobs(
            row_count=100, feature_count=5, class_count=2, seed=seed, class_separation=0.6
        )
        frame = pd.DataFrame(X).add_prefix("f")
        frame["outcome"] = y
        frame.to_csv(directory / f"files/{seed}.csv")


def run_shell_example(code, cli, working_directory):
    """Run each dmrun command in `code`, and assert that it prints unless it has ``--output``."""
    for command in COMMAND_PATTERN.findall(code):
        arguments = shlex.split(command, comments=True)
        if arguments[0] == "sweep":
            assert run_shared_sweep(*arguments[1:], cwd=working_directory).stdout
        else:
            assert cli(*arguments).out or "--output" in arguments


def run_examples(page_path, cli, working_directory):
    """Run the code blocks of `page_path` in order; save those that start with a file name."""
    for language, code in CODE_BLOCK_PATTERN.findall(page_path.read_text()):
        file_name_match = FILE_NAME_COMMENT_PATTERN.match(code)
        if file_name_match:
            (working_directory / file_name_match[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "sql":
            assert len(dmrun.open_store().sql(code)) > 0
        elif language == "sh":
            run_shell_example(code, cli, working_directory)


def assert_paper_example_results(cli, working_directory):
    """Assert that ``paper.toml`` in studies.md is short, and runs the 5x2 study it describes."""
    assert len((working_directory / "paper.toml").read_text().splitlines()) < 30

    store = dmrun.open_store()
    test_results = store.sql("FROM tests")
    assert list(test_results.classifier) == ["nb", "knn", "logistic"]
    assert set(test_results.n) == {STUDY_FILE_COUNT}
    assert set(test_results.metric) == {"auc"}

    classifier_count = 4
    repeat_count = 5
    fold_count = 2
    fold_results = store.sql("FROM folds WHERE sweep = 'paper'")
    assert len(fold_results) == STUDY_FILE_COUNT * classifier_count * repeat_count * fold_count

    latex_table = cli("sql", "--format", "latex", "FROM tests").out
    assert latex_table.count(r"\\") == 1 + len(test_results)  # The header is also a row.


def assert_arena_example_results(working_directory):
    """Assert that ``arena.toml`` in protocols.md is short, and ranks the published method too."""
    assert len((working_directory / "arena.toml").read_text().splitlines()) < 30

    leaderboard = dmrun.open_store("arena").sql("FROM leaderboard").set_index("classifier")
    assert dict(leaderboard.published) == {"blend": False, "extra_trees": False, "LR": True}
    assert not leaderboard[["failures", "missing"]].any(axis=None)
    assert leaderboard.ratio["blend"] == 1


@pytest.mark.parametrize(
    "page_path", [*PAGE_PATHS, REPOSITORY_ROOT / "CHANGELOG.md"], ids=lambda path: path.name
)
def test_page_links_resolve(page_path):
    assert find_broken_links(page_path) == []


def test_find_broken_links_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("## Output of `evaluate`\n\n```sh\n# comment\n```\n")
    valid_links = ["other.md", "other.md#output-of-evaluate", "#title", "https://example.org"]
    broken_links = ["missing.md", "other.md#title", "other.md#comment", "#missing"]
    link_text = " ".join(f"[text]({link})" for link in valid_links + broken_links)
    page_path = tmp_path / "page.md"
    page_path.write_text(f"# Title\n\n{link_text}\n")

    assert find_broken_links(page_path) == broken_links


@pytest.mark.slow
@pytest.mark.parametrize("page_path", RUNNABLE_PAGE_PATHS, ids=lambda path: path.name)
def test_page_examples_run(page_path, cli, request, tmp_path):
    write_example_datasets(tmp_path)
    if page_path.name in QUICK_STORE_PAGE_NAMES:
        shutil.copytree(request.getfixturevalue("quick_store"), tmp_path / "results")

    run_examples(page_path, cli, tmp_path)

    if page_path.name == "studies.md":
        assert_paper_example_results(cli, tmp_path)
    if page_path.name == "protocols.md":
        assert_arena_example_results(tmp_path)


def test_measure_reference_matches_generated_text():
    reference_path = REPOSITORY_ROOT / "docs/measure-reference.md"
    assert reference_path.read_text() == format_measure_reference() + "\n"
