import pickle
import re
from pathlib import Path

import pytest

import dmrun
from dmrun.utils.notices import Notice, NoticeCode, Severity
from dmrun.utils.option_names import Interface, format_option, use_interface


def test_add_source_prefixes_message_and_preserves_other_fields():
    notice = Notice.warning(NoticeCode.ROWS_WITHOUT_TIME, "3 rows", row_count=3).add_source("iris")
    assert str(notice) == "iris: 3 rows"
    assert notice.code is NoticeCode.ROWS_WITHOUT_TIME
    assert notice.severity is Severity.WARNING
    assert notice.params == {"row_count": 3}


def test_data_warning_survives_pickling():
    notice = Notice.warning(NoticeCode.ROWS_WITHOUT_TIME, "3 rows", row_count=3)
    warning = pickle.loads(pickle.dumps(dmrun.DataWarning(notice)))
    assert warning.args[0] == notice
    assert str(warning) == "3 rows"


def test_every_notice_code_is_used_in_source():
    """An assertion that an unused code is absent could never fail."""
    package_directory = Path(dmrun.__path__[0])
    # The first component is explicit, because `**` does not follow symbolic links.
    paths = [*package_directory.glob("*.py"), *package_directory.glob("*/**/*.py")]
    source = "".join(path.read_text() for path in paths)
    assert set(re.findall(r"NoticeCode\.([A-Z_]+)", source)) == set(NoticeCode.__members__)


@pytest.mark.parametrize(
    ("interface", "expected"),
    [
        (Interface.PYTHON, ["`time_limit`", "time='none'", "ignore=['a', 'b']", "raw=True"]),
        (Interface.COMMAND_LINE, ["--time-limit", "--time none", "--ignore a --ignore b", "--raw"]),
        (
            Interface.SWEEP_FILE,
            ["`time_limit`", 'time = "none"', 'ignore = ["a", "b"]', "raw = true"],
        ),
    ],
)
def test_format_option_uses_spelling_of_interface(interface, expected):
    options = [("time_limit", None), ("time", "none"), ("ignore", ["a", "b"]), ("raw", True)]
    with use_interface(interface):
        assert [format_option(name, value) for name, value in options] == expected
    assert format_option("time", "none") == "time='none'"
