"""Text in any script is tokenized, and gives the same error."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.datasets import fingerprint
from dmrun.datasets.loading import load_dataset
from dmrun.learning.preprocessing.tokenization import TOKENIZER_VERSION, tokenize_text
from tests.support.helpers import evaluate_errors

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "model_format_1"
VOCABULARY_SIZE = 60
ROW_COUNT = 300
HAN_CODE_POINTS = 0x4E00 + np.random.default_rng(0).integers(150, size=(VOCABULARY_SIZE, 2))


def combine_characters(first_characters, suffixes):
    return [first + suffix for first in first_characters for suffix in suffixes]


# The separator and the vocabulary of each script. Many words differ only in a mark or a symbol.
SCRIPTS = {
    "latin": (" ", combine_characters("bcdfghjklm", "aeiouy")),
    "cyrillic": (" ", combine_characters("бвгджзклмн", "аеиоуы")),
    "devanagari": (" ", combine_characters("कखगघचछजझटठ", "ािीुूे")),
    "chinese": ("", ["".join(map(chr, pair)) for pair in HAN_CODE_POINTS]),
    "emoji": ("", combine_characters("👍👎👋👏🙏💪👌🤞🤟🤘", ["", *"🏻🏼🏽🏾🏿"])),
    "symbols": (" ", combine_characters("bcdfghjklm", ["", "+", "++", "#", "-", "--"])),
}


def make_text_frame(script, *, has_signal=True):
    """Return texts of 6 words, one of which determines the label except in a tenth of the rows."""
    separator, vocabulary = SCRIPTS[script]
    rng = np.random.default_rng(0)
    topics = rng.integers(2, size=ROW_COUNT)
    word_indices = rng.integers(6, VOCABULARY_SIZE, (ROW_COUNT, 6))
    word_indices[:, 0] = 2 * rng.integers(3, size=ROW_COUNT) + topics
    texts = list(map(separator.join, np.take(vocabulary, rng.permuted(word_indices, axis=1))))
    labels = topics ^ (rng.random(ROW_COUNT) < (0.1 if has_signal else 0.5))
    return pd.DataFrame({"text": texts, "label": labels})


def compute_error(frame):
    return evaluate_errors(frame, classifiers="logistic", folds=5).logistic


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't stop, well-known Straße.", ["don", "t", "stop", "well", "known", "strasse"]),
        ("C++;C#|C/A-", ["c++", "c#", "c", "a-"]),
        ("$5 €5 -5 :(", ["$", "5", "€", "5", "-", "5", "("]),
        ("น้ำดี", ["น้ํ", "า", "ดี"]),
        ("मेला मिला", ["मेला", "मिला"]),
        ("好吃ｉＰｈｏｎｅ\uff0cすし。", ["好", "吃", "iphone", "す", "し"]),
        ("👍🏽👍🇫🇷🇩🇪ok👩\u200d💻", ["👍🏽", "👍", "🇫🇷", "🇩🇪", "ok", "👩\u200d💻"]),
        ("❤\ufe0f❤ co\xadop\u200f a\u200bb", ["❤", "❤", "coop", "a", "b"]),
    ],
)
def test_tokens_retain_marks_and_symbols(text, expected):
    assert tokenize_text(text) == expected


def test_error_is_independent_of_script():
    errors = {script: compute_error(make_text_frame(script)) for script in SCRIPTS}
    assert errors["latin"] < 0.2
    assert errors == pytest.approx(dict.fromkeys(SCRIPTS, errors["latin"]), abs=0.03)


def test_random_labels_score_at_chance():
    assert compute_error(make_text_frame("chinese", has_signal=False)) > 0.42


def test_saved_model_retains_its_tokenizer(tmp_path):
    X = make_text_frame("devanagari")
    y = X.pop("label")
    model = dmrun.Classifier("nb", folds=3).fit(X, y)
    model.save(tmp_path / "model.dmrun")
    loaded_model = dmrun.load_model(tmp_path / "model.dmrun")
    np.testing.assert_array_equal(loaded_model.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("model_name", ["logistic_text", "nb_text"])
def test_model_without_tokenizer_version_ignores_symbols(model_name):
    X = pd.read_csv(FORMAT_1_DIRECTORY / "text.csv")
    model = dmrun.load_model(FORMAT_1_DIRECTORY / f"{model_name}.dmrun")
    with_symbols = X.assign(remark=X.remark + "++")
    without_symbols = X.assign(remark=X.remark + " ,")
    np.testing.assert_array_equal(
        model.predict_proba(with_symbols), model.predict_proba(without_symbols)
    )


def test_tokenizer_version_changes_only_fingerprints_of_text(monkeypatch):
    text_frame = make_text_frame("latin")
    category_frame = text_frame.assign(text=text_frame.text.str[:2])
    datasets = [load_dataset(frame, detect_leakage=False) for frame in (text_frame, category_frame)]
    text_hash, category_hash = map(fingerprint.compute_fingerprint, datasets)
    monkeypatch.setattr(fingerprint, "TOKENIZER_VERSION", TOKENIZER_VERSION + 1)
    assert fingerprint.compute_fingerprint(datasets[0]) != text_hash
    assert fingerprint.compute_fingerprint(datasets[1]) == category_hash
