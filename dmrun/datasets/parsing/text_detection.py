"""Distinction of free text and tag lists from categories and identifiers, without the labels."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from dmrun.datasets.parsing.identifiers import MIN_IDENTIFIER_DISTINCT_FRACTION, MIN_ROW_COUNT
from dmrun.datasets.table import ParsedColumn
from dmrun.learning.preprocessing.feature_table import MAX_ONE_HOT_LEVEL_COUNT
from dmrun.learning.preprocessing.tokenization import estimate_word_count

SAMPLE_LEVEL_COUNT = 1000
# The start of a long text is enough to classify it.
SAMPLE_CHARACTER_COUNT = 200
# The minimum fraction of the levels that have several words or tags.
MIN_MULTIPART_FRACTION = 0.25
# A property of this fraction of the levels is a property of the column.
UNIFORM_FRACTION = 0.9

# A template is a level without its numbers. Fewer templates may be the prefixes of serial numbers.
MIN_PHRASE_TEMPLATE_COUNT = 5
# Names, file names and labelled serial numbers have fewer words than this on average.
MIN_SENTENCE_WORD_COUNT = 4

# These characters delimit lists. Any other punctuation can also join the fields of a code.
LIST_SEPARATORS = ",;|\u3001"
# Between these characters, a number is a field of a code such as 12_3 or 10.0.0.1, and not a tag.
CODE_SEPARATORS = "_-.:/\\"
# The minimum fractions of the tags that occur in another level, and at a varying position.
MIN_RECURRING_TAG_FRACTION = 0.5
MIN_DISPLACED_TAG_FRACTION = 0.2

_DIGIT_PATTERN = re.compile(r"\d")
# A number with the Latin letters and punctuation attached to it, as in P12_3 or #1234.
_NUMBER_PATTERN = re.compile(r"(?<![!-~])[!-~]*?\d[!-~\d]*|\d[!-~\d]*")
_DECIMAL_OR_HEX_PATTERN = re.compile(r"\d+|(?:[\da-f]{2})+", re.IGNORECASE)
_PUNCTUATION_PATTERN = re.compile(r"[\W_]")
# The end of a file name, an e-mail address or a host name.
_EXTENSION_PATTERN = re.compile(r"\S\.[a-z][a-z\d]{0,7}$", re.IGNORECASE)
_TAG_PADDING = " '\"[](){}"


def infer_text_kind(column: ParsedColumn) -> ParsedColumn:
    """Mark a column as text if it has many levels, which are phrases or lists of tags.

    Parameters
    ----------
    column : ParsedColumn
        A column of any kind.

    Returns
    -------
    ParsedColumn
        A copy of kind ``"text"``, or else `column`.
    """
    feature = column.feature
    distinct_threshold = max(MIN_ROW_COUNT, MIN_IDENTIFIER_DISTINCT_FRACTION * len(column.values))
    if len(feature.levels) < min(MAX_ONE_HOT_LEVEL_COUNT + 1, distinct_threshold):
        return column
    levels = _sample_levels(feature.levels)
    if _are_file_names(levels):
        return column
    texts = [unicodedata.normalize("NFKC", level[:SAMPLE_CHARACTER_COUNT]) for level in levels]
    if _are_phrases(texts, feature.levels) or _are_tag_lists(texts):
        return replace(column, feature=replace(feature, kind="text"))
    return column


def is_name_column(column: ParsedColumn) -> bool:
    """Return whether `column` is short phrases that are distinct enough to identify its rows."""
    levels = column.feature.levels
    min_level_count = MIN_IDENTIFIER_DISTINCT_FRACTION * len(column.values)
    if column.feature.kind != "text" or len(levels) < min_level_count:
        return False
    return 1 < _compute_mean_word_count(_sample_levels(levels)) < MIN_SENTENCE_WORD_COUNT


def _sample_levels(levels: Sequence[str]) -> Sequence[str]:
    """Return evenly spaced `levels`, which also represent a file that is sorted by class."""
    return levels[:: math.ceil(len(levels) / SAMPLE_LEVEL_COUNT)]


def _compute_mean_word_count(texts: Sequence[str]) -> float:
    return fmean(estimate_word_count(text[:SAMPLE_CHARACTER_COUNT]) for text in texts)


def _are_file_names(levels: Sequence[str]) -> bool:
    """Detect file names and e-mail addresses, whose tokens can recur as those of text do."""
    if fmean(bool(_EXTENSION_PATTERN.search(level)) for level in levels) < UNIFORM_FRACTION:
        return False
    return fmean(level.count(" ") for level in levels) < MIN_SENTENCE_WORD_COUNT


def _are_phrases(texts: list[str], all_levels: Sequence[str]) -> bool:
    """Return whether `texts`, a sample of `all_levels`, have words that vary between them."""
    templates = [_NUMBER_PATTERN.sub(" ", text) for text in texts]
    template_count = len(set(templates))
    if template_count == 1:
        return False
    if fmean(map(_has_several_words, texts, templates)) < MIN_MULTIPART_FRACTION:
        return False
    word_count = _compute_mean_word_count(templates)
    if template_count >= MIN_PHRASE_TEMPLATE_COUNT or word_count >= MIN_SENTENCE_WORD_COUNT:
        return True

    # Unlike "order 123 delayed", "patient 12 left" repeats its number, and "tumour sample 12" is
    # a noun phrase followed by one.
    first_numbers = [match[0] for match in map(_NUMBER_PATTERN.search, all_levels) if match]
    if len(set(first_numbers)) < UNIFORM_FRACTION * len(first_numbers):
        return False
    ends_with_number = fmean(template.endswith(" ") for template in templates) >= UNIFORM_FRACTION
    return word_count > 2 if ends_with_number else word_count >= 2


def _has_several_words(text: str, template: str) -> bool:
    word_count = estimate_word_count(template)
    # Without spaces, three letters before a number can be the one-word prefix of a code.
    return " " in text or (word_count > 1 if template == text else word_count >= 2)


def _are_tag_lists(texts: list[str]) -> bool:
    """Return whether a frequent punctuation character splits `texts` into tags."""
    text_counts = Counter(
        character for text in texts for character in set(_PUNCTUATION_PATTERN.findall(text))
    )
    return any(
        _is_tag_separator(character, texts)
        for character, text_count in text_counts.items()
        if text_count >= MIN_MULTIPART_FRACTION * len(texts)
    )


def _is_tag_separator(separator: str, texts: list[str]) -> bool:
    """Return whether the parts of `texts` recur, and are not the fixed fields of a code."""
    tag_lists = [[tag.strip(_TAG_PADDING) for tag in text.split(separator)] for text in texts]
    position_counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for tags in tag_lists:
        for position, tag in enumerate(filter(None, tags)):
            position_counts[tag][position] += 1
    # A part of nearly every level, such as a common prefix, is no evidence.
    varying_tags = {
        tag: counts
        for tag, counts in position_counts.items()
        if max(counts.values()) < UNIFORM_FRACTION * len(texts)
    }
    tag_counts = [counts.total() for counts in varying_tags.values()]
    total_count = sum(tag_counts)
    if total_count - tag_counts.count(1) <= MIN_RECURRING_TAG_FRACTION * total_count:
        return False

    if separator in LIST_SEPARATORS:
        has_fixed_length = len(set(map(len, tag_lists))) == 1
        if not has_fixed_length or not all(map(_DIGIT_PATTERN.search, texts)):
            return True
    displaced_count = sum(
        counts.total() - max(counts.values())
        for tag, counts in varying_tags.items()
        if not (separator in CODE_SEPARATORS and _DECIMAL_OR_HEX_PATTERN.fullmatch(tag))
    )
    return displaced_count >= MIN_DISPLACED_TAG_FRACTION * total_count
