"""Detection of encodings, and the option ``encoding`` in each interface."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.datasets.readers.decoding import read_text_file
from dmrun.utils.notices import NoticeCode
from tests.support.reference_tables import get_notice_params

LEVELS_BY_ENCODING = {
    "cp1250": ("Łódź", "Kraków"),
    "gbk": ("北京", "上海"),
    "shift_jis": ("東京", "大阪"),
    "cp1251": ("Москва", "Казань"),
}


def write_towns(path, levels, encoding):
    """Write 40 rows whose label equals their town, and return the labels."""
    towns = list(np.random.default_rng(0).choice(levels, 40))
    pd.DataFrame({"town": towns, "label": towns}).to_csv(path, index=False, encoding=encoding)
    return towns


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(("symbol", "ascii_row_count"), [("€", 0), ("£", 0), ("ñ", 30_000)])
def test_one_non_ascii_symbol_is_decoded(encoding, symbol, ascii_row_count, tmp_path):
    expected = "a,price,class\n" + "0.5,7,low\n" * ascii_row_count + f"0.8,{symbol}77,high\n" * 3
    (tmp_path / "data").write_bytes(expected.encode(encoding))
    text, notices = read_text_file(tmp_path / "data")
    assert text == expected
    expected_codes = [NoticeCode.ENCODING_ASSUMED] if encoding == "cp1252" else []
    assert [notice.code for notice in notices] == expected_codes


@pytest.mark.parametrize("encoding", LEVELS_BY_ENCODING)
def test_encoding_option_applies_to_training_and_test_files(encoding, tmp_path):
    path = tmp_path / "data"
    write_towns(path, LEVELS_BY_ENCODING[encoding], encoding)
    dataset = load_dataset(path, column_options=ColumnOptions(encoding=encoding, test=path))
    assert set(dataset.test_data.class_names) == set(LEVELS_BY_ENCODING[encoding])
    assert not get_notice_params(dataset.notices, NoticeCode.ENCODING_ASSUMED)


def test_assumed_encoding_of_test_file_is_reported(tmp_path):
    write_towns(tmp_path / "train", ("Zürich", "Oslo"), "utf-8")
    write_towns(tmp_path / "test", ("Zürich", "Oslo"), "cp1252")
    dataset = load_dataset(tmp_path / "train", column_options=ColumnOptions(test=tmp_path / "test"))
    [params] = get_notice_params(dataset.notices, NoticeCode.ENCODING_ASSUMED)
    assert params == {"encoding": "cp1252", "example": "Zürich"}


@pytest.mark.parametrize("encoding", [None, "utf-8", "unknown", "base64"])
def test_wrong_encoding_is_rejected(encoding, tmp_path):
    write_towns(tmp_path / "data", ("Ťava", "Brno"), "cp1250")  # cp1252 lacks the byte of "Ť".
    with pytest.raises(dmrun.InputError, match="encoding"):
        dmrun.measure(tmp_path / "data", only="n_samples", encoding=encoding)
    assert dmrun.measure(tmp_path / "data", only="n_samples", encoding="cp1250").value[0] == 40


def test_saved_model_decodes_new_rows_that_are_not_unicode_as_in_training(cli):
    levels = LEVELS_BY_ENCODING["cp1250"]
    expected = write_towns(Path("train.csv"), levels, "cp1250")
    cli("train", "train.csv", "--encoding", "cp1250", "--classifier", "nb", "-o", "model.dmrun")
    assert dmrun.load_model("model.dmrun").encoding == "cp1250"
    cases = [("cp1250", []), ("utf-8", []), ("iso8859-2", ["--encoding", "iso8859-2"])]
    for encoding, arguments in cases:
        write_towns(Path("new.csv"), levels, encoding)
        result = cli("classify", "model.dmrun", "new.csv", "--format", "csv", *arguments)
        assert list(result.frame().label) == expected
