"""Removal of the credentials that a URL can contain."""

import re

REDACTED_QUERY = "?***"
# A password can contain a slash, as AWS secret keys do. A port followed by a path is no password.
_USER_INFO = r"""(?:[^\s"/?#:]*:(?!\d+(?:[/?#]|$))[^\s"]*|[^\s"/?#]*)@"""
# An apostrophe ends a URL in quotes, and a backslash starts an escape in JSON or TOML.
_CHARACTER = r"""(?:[^\s"'?#\\]|'(?=[\w&%]))"""
# A path can contain unencoded spaces, if a parameter follows it.
_LOCATION = rf"(?:{_CHARACTER}| (?![^\s?]*:/))*(?=\?[\w-]+=)|{_CHARACTER}*"
# Final punctuation belongs to the enclosing sentence.
_PARAMETERS = rf"(?:{_CHARACTER}|\?)*(?<![.,:)])"
# `pathlib.Path` collapses the two slashes after the scheme into one.
_URL_PATTERN = (
    rf"(?i)\b(?P<scheme>[a-z][a-z0-9]{{1,7}}://?)(?:{_USER_INFO})?(?P<location>{_LOCATION})"
    rf"(?P<query>\?{_PARAMETERS})?(?P<fragment>#{_PARAMETERS})?"
)


def redact_urls(text: str) -> str:
    """Remove the user name, the password and the parameters from each URL in `text`.

    Any parameter can be a token or a signature, so the whole query becomes `REDACTED_QUERY`. A
    fragment that selects a sheet, and the wildcard ``?`` in an object's key, are retained.
    """
    return re.sub(_URL_PATTERN, _redact_match, text) if ":/" in text else text


def _redact_match(match: re.Match[str]) -> str:
    query = match["query"] or ""
    if query and ("=" in query or match["scheme"].lower().startswith("http")):
        query = REDACTED_QUERY
    fragment = match["fragment"] or ""
    return match["scheme"] + match["location"] + query + ("" if "=" in fragment else fragment)
