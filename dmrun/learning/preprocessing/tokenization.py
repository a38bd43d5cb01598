"""Tokenization of text in any script."""

import re
import unicodedata
from collections.abc import Callable

import regex

# Saved models store this version, and it is hashed into the fingerprints of datasets with text.
# To change the tokens, increment it and add a function to `TOKENIZERS`.
TOKENIZER_VERSION = 2

# The characters between which a line may break without a space: Chinese, Japanese, Thai and other
# Southeast Asian scripts.
_UNSPACED = r"[\p{Line_Break=ID}\p{Line_Break=CJ}\p{Line_Break=SA}]"
# Korean has spaces, but attaches its particles to the preceding word.
_SYLLABLE = rf"[{_UNSPACED}\p{{Hangul}}]"
_TOKEN_PATTERN = regex.compile(
    rf"""
    [\w--{_SYLLABLE}]+ (?: [-+\#]++ (?!\w) )?  # A word, with a suffix as in C++, C# or A-.
    | (?! [\s,;|/.:'"\u2019\u3001\u3002] | (?<=\w)- ) \X  # Any other grapheme but a delimiter.
    """,
    regex.VERBOSE | regex.VERSION1,
)
_EMOJI_PATTERN = regex.compile(r"(?=[\p{Extended_Pictographic}\p{Regional_Indicator}])\X")
_UNSPACED_LETTER_PATTERN = regex.compile(rf"(?=[{_UNSPACED}&&\p{{L}}])\X", regex.VERSION1)
# These characters change only the rendering: soft hyphens, joiners, direction marks and variation
# selectors. A joiner between emoji is retained, since it forms another emoji.
_INVISIBLE_PATTERN = regex.compile(
    r"\p{Default_Ignorable_Code_Point}(?<![\u200b\u200d\p{Emoji_Component}])"
    r"|\ufe0f|\u200d(?!\p{Extended_Pictographic})"
)
_LETTERS_PER_UNSPACED_WORD = 2
_FORMAT_1_TOKEN_PATTERN = re.compile(r"\w+")


def tokenize_text(text: str) -> list[str]:
    """Split text into case-folded tokens.

    Parameters
    ----------
    text : str
        Text in any script.

    Returns
    -------
    list of str
        Words with their combining marks, symbols and emoji. In a script without spaces each
        character is a token, so that bigrams approximate its words.
    """
    if not text.isascii():
        text = _INVISIBLE_PATTERN.sub("", text).replace("\u200b", " ")
        text = unicodedata.normalize("NFKC", text)
    return _TOKEN_PATTERN.findall(text.casefold())


def estimate_word_count(text: str) -> float:
    """Return the approximate number of words in `text`, whether or not its script has spaces."""
    if text.isascii():
        return len(text.split())
    text, emoji_count = _EMOJI_PATTERN.subn(" ", text)
    text, letter_count = _UNSPACED_LETTER_PATTERN.subn(" ", text)
    spaced_count = sum(any(map(str.isalnum, word)) for word in text.split())
    return spaced_count + emoji_count + letter_count / _LETTERS_PER_UNSPACED_WORD


def _tokenize_word_characters(text: str) -> list[str]:
    return _FORMAT_1_TOKEN_PATTERN.findall(text.lower())


# The key None is for saved models that store no version.
TOKENIZERS: dict[int | None, Callable[[str], list[str]]] = {
    None: _tokenize_word_characters,
    TOKENIZER_VERSION: tokenize_text,
}
