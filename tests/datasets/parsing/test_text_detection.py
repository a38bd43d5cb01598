"""Free text and tag lists are features, and identifiers are not."""

import hashlib
import itertools
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dmrun
from dmrun.datasets.loading import load_dataset
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import evaluate_errors
from tests.support.reference_tables import get_notice_params

ROW_COUNT = 200
ROWS_PER_SUBJECT = 5
LABELS = np.repeat([0, 1], ROW_COUNT // 2)
WORDS = [first + second for first in ("ja", "ru", "py", "go", "sa") for second in "klmnpqrs"]
VOCABULARIES = {
    "words": WORDS,
    "codes": [f"tag{index}" for index in range(40)],
    "chinese": [chr(0x4E00 + index) for index in range(40)],
    "numbers": [str(index) for index in range(40)],
}


def make_frame(cells):
    """Return rows that are sorted by class, with `cells` and an uninformative measurement."""
    widths = np.random.default_rng(0).normal(size=ROW_COUNT)
    return pd.DataFrame({"entry": cells, "width": widths, "label": LABELS})


def make_tag_lists(vocabulary, lengths=(2, 3, 4, 5), *, is_sorted=False):
    """Return a list for each row, in which one of the first two tags determines the label."""
    rng = np.random.default_rng(0)
    tag_lists = []
    for label in LABELS:
        other_indices = rng.choice(range(2, len(vocabulary)), rng.choice(lengths), replace=False)
        indices = rng.permutation([label, *other_indices])
        tag_lists.append([vocabulary[i] for i in (sorted(indices) if is_sorted else indices)])
    return tag_lists


def format_cells(template):
    """Return `template`, or the alternative for the row's class, formatted for each row."""
    rng = np.random.default_rng(0)
    numbers = rng.choice(90_000, ROW_COUNT, replace=False) + 10_000
    alternatives = template.split(" or ")
    return [
        alternatives[label % len(alternatives)].format(
            index=index,
            class_index=index % (ROW_COUNT // 2),
            number=numbers[index],
            subject=index // ROWS_PER_SUBJECT,
            visit=index % ROWS_PER_SUBJECT,
            first=WORDS[index % len(WORDS)],
            last=WORDS[index // len(WORDS) + 3],
            uuid=uuid.UUID(bytes=rng.bytes(16), version=4),
            hash=hashlib.sha1(rng.bytes(8)).hexdigest(),
            mac=rng.bytes(6).hex(":"),
            octets=rng.integers(256, size=2),
        )
        for index, label in enumerate(LABELS)
    ]


def get_feature_kinds(frame):
    return [feature.kind for feature in load_dataset(frame, detect_leakage=False).features]


@pytest.mark.parametrize("separator", [";", ",", ", ", "|", " ", "/", "+", "-", "、", "\uff1b"])
def test_tag_list_is_text(separator):
    layouts = itertools.cycle([{}, {"lengths": [3]}, {"is_sorted": True}])
    for (name, vocabulary), options in zip(VOCABULARIES.items(), layouts):
        # With these separators, numbers have the form of dates and codes.
        if not (name == "numbers" and separator in "/-"):
            cells = list(map(separator.join, make_tag_lists(vocabulary, **options)))
            assert get_feature_kinds(make_frame(cells)) == ["text", "number"], name


@pytest.mark.parametrize("format_tags", [";".join, repr], ids=["delimited", "literal"])
def test_tag_list_determines_label(format_tags):
    frame = make_frame(list(map(format_tags, make_tag_lists(WORDS))))
    assert evaluate_errors(frame, classifiers="logistic", folds=3).logistic < 0.02


@pytest.mark.parametrize(
    ("vocabulary", "convert_lists"),
    [
        (WORDS, list),
        (WORDS, lambda tag_lists: list(map(set, tag_lists))),
        (WORDS, lambda tag_lists: pd.array(tag_lists, pd.ArrowDtype(pa.large_list(pa.string())))),
        (range(40), lambda tag_lists: list(map(np.array, tag_lists))),
    ],
    ids=["lists", "sets", "arrow", "integers"],
)
def test_list_column_equals_delimited_text(vocabulary, convert_lists):
    tag_lists = [sorted(tags, key=str) for tags in make_tag_lists(vocabulary)]
    texts = [";".join(map(str, tags)) for tags in tag_lists]
    dataset = load_dataset(make_frame(convert_lists(tag_lists)), detect_leakage=False)
    assert dataset.features[0].kind == "text"
    assert dataset.fingerprint == load_dataset(make_frame(texts), detect_leakage=False).fingerprint


def test_empty_list_has_same_prediction_alone_as_in_batch():
    X = make_frame([[], None, *make_tag_lists(WORDS)[2:]]).drop(columns="label")
    model = dmrun.Classifier("nb", folds=3).fit(X, LABELS)
    np.testing.assert_allclose(model.predict_proba(X[:1]), model.predict_proba(X)[:1])


@pytest.mark.parametrize(
    "template",
    [
        "order {number} arrived broken or order {number} arrived on time",
        "Order #{index} delayed or Order #{index} delivered",
        "refund for order {number} or thanks for order {number}",
        "{subject} of {visit} items were damaged or {subject} of {visit} items were fine",
        "订单{number}已经退款 or 订单{number}按时送达",
        "it broke after {index} days, see example.com or it works after {index} days, see a.com",
    ],
)
def test_sentence_with_number_is_text(template):
    assert get_feature_kinds(make_frame(format_cells(template))) == ["text", "number"]


@pytest.mark.parametrize(
    "template",
    [
        "{uuid}",
        "{hash}",
        "{mac}",
        "10.0.{octets[0]}.{octets[1]}",
        "A-{index:04} or B-{index:04}",
        "Patient {class_index} or Control {class_index}",
        "tumour sample {index} or normal sample {index}",
        "患者{index} or 对照组{index}",
        "train/cat/cat_{class_index}.jpg or train/dog/dog_{class_index}.jpg",
        "tabby_{class_index} or golden_retriever_{class_index}",
        "{first} photo {index}.png",
        "北京天安门{first}照片{index}.jpg",
        "{first}.{last}@example.com",
        "{first}_{last}",
        "https://example.com/{first}/{number}",
    ],
)
def test_identifier_is_excluded(template):
    dataset = load_dataset(make_frame(format_cells(template)), detect_leakage=False)
    assert get_notice_params(dataset.notices, NoticeCode.COLUMNS_EXCLUDED) == [
        {"column_names": ["entry"], "reason": "identifier"}
    ]


@pytest.mark.parametrize(
    "template",
    [
        "P{subject}_{visit}",
        "{subject}-{visit}",
        "P{subject}|{visit}",
        "患者{subject}_{visit}",
        "scan_{subject}_{visit}.png",
        "case {subject} scan {visit} or control {subject} scan {visit}",
    ],
)
def test_identifier_prefix_defines_groups(template):
    dataset = load_dataset(make_frame(format_cells(template)))
    assert [feature.name for feature in dataset.features] == ["width"]
    assert dataset.groups.tolist() == (np.arange(ROW_COUNT) // ROWS_PER_SUBJECT).tolist()


def test_only_names_identify_rows_in_output():
    frame = make_frame(format_cells("{first} {last}"))
    frame.insert(1, "tags", list(map(";".join, make_tag_lists(WORDS))))
    frame.insert(2, "review", list(map("".join, make_tag_lists(VOCABULARIES["chinese"], [12]))))
    assert load_dataset(frame, detect_leakage=False).source_layout.identifier_indices == (0,)
