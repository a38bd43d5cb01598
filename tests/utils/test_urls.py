import pytest

from dmrun import InputError
from dmrun.utils.urls import redact_urls


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("https://ann:secret@host/a.csv", "https://host/a.csv"),
        ("https://secret@host:8443/a.csv", "https://host:8443/a.csv"),
        ("https://ann:se'c@ret@host/a.csv", "https://host/a.csv"),
        ("s3://key:sec/ret@bucket/a.csv", "s3://bucket/a.csv"),
        ("https:/host/a.csv?secret", "https:/host/a.csv?***"),
        ("https://host/a.xlsx?sig=a/b%3D&n=1#Sales: error", "https://host/a.xlsx?***#Sales: error"),
        ("https://host/a.csv?sig=secret: error", "https://host/a.csv?***: error"),
        (r'"see \"https://host/a?k=secret\""', r'"see \"https://host/a?***\""'),
        ("https://host/a.csv#token=secret", "https://host/a.csv"),
        ("https://host/my data.csv?sig=secret", "https://host/my data.csv?***"),
        (
            """['https://a/x?k=1',"https://u:p@b/y?k=2"]""",
            """['https://a/x?***',"https://b/y?***"]""",
        ),
    ],
)
def test_redact_urls_removes_credentials(text, expected_text):
    assert redact_urls(text) == expected_text
    assert redact_urls(expected_text) == expected_text
    assert str(InputError(text)) == expected_text


@pytest.mark.parametrize(
    "text",
    [
        "https://host:8443/package@1.0/a.csv",
        "s3://bucket/year=2024/part?.csv",
        "https://host/a.csv: unknown column. Did you mean 'x'?",
        "a.csv: see ann@host",
    ],
)
def test_redact_urls_preserves_other_text(text):
    assert redact_urls(text) == text
