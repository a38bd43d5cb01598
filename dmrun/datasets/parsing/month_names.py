"""The names of the months and weekdays, in English and from the Unicode CLDR."""

import unicodedata
from collections import defaultdict
from functools import cache

from dmrun.utils.lazy_import import IMPORT_LOCK

# The value of a word that can occur in a date but is not a month, such as a weekday.
NO_MONTH = 0
ENGLISH_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_ENGLISH_WEEKDAY_NAMES = (
    *("monday", "tuesday", "wednesday", "thursday", "friday"),
    *("saturday", "sunday"),
)
_MIN_ABBREVIATION_LENGTH = 3
# Ordinal suffixes, prepositions, and the Russian and Ukrainian words for "year".
_FILLER_WORDS = (
    *("st", "nd", "rd", "th", "er", "of", "the", "de", "del", "den"),
    *("г", "года", "р", "року"),  # noqa: RUF001
)
_LOCALES = (
    *("ar", "cs", "da", "de", "el", "es", "fi", "fr", "hi", "hu", "id"),
    *("it", "nb", "nl", "pl", "pt", "ro", "ru", "sv", "tr", "uk"),
)

ENGLISH_MONTH_BY_WORD = dict.fromkeys(_FILLER_WORDS, NO_MONTH) | {
    name[:length]: month
    for month, name in (
        *enumerate(ENGLISH_MONTH_NAMES, start=1),
        *((NO_MONTH, name) for name in _ENGLISH_WEEKDAY_NAMES),
    )
    for length in range(_MIN_ABBREVIATION_LENGTH, len(name) + 1)
}


def normalize_words(text: str) -> str:
    """Return `text` case-folded and in Unicode form NFKC."""
    return unicodedata.normalize("NFKC", text).casefold()


@cache
def load_month_by_word() -> dict[str, int]:
    """Return the month of each word of `_LOCALES`, except words that name different months."""
    with IMPORT_LOCK:
        from babel import Locale

    weekday_words: set[str] = set()
    months_by_word = defaultdict(set)
    for locale in map(Locale, _LOCALES):
        for width in ("wide", "abbreviated"):
            for name in locale.days["format"][width].values():
                weekday_words.update(normalize_words(name).rstrip(".").split("-"))
            for context in ("format", "stand-alone"):
                for month, name in locale.months[context][width].items():
                    months_by_word[normalize_words(name).rstrip(".")].add(month)
    month_by_word = {
        word: min(months) for word, months in months_by_word.items() if len(months) == 1
    }
    return dict.fromkeys(weekday_words, NO_MONTH) | month_by_word | ENGLISH_MONTH_BY_WORD
