"""Helpers for the tests of HTML reports."""

import base64
import re
import xml.etree.ElementTree as ET

# Contains HTML, matplotlib math text, quotes and non-Latin characters, which must all be literal.
SPECIAL_CHARACTER_NAME = '<script>alert(1)</script> $x^$ "o\'" 数据'
VIEWPORT_WIDTHS = [1280, 390]


def extract_chart_texts(html):
    """Return the text nodes of all SVG charts in `html`."""
    encoded_images = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', html)
    return [
        text
        for encoded_image in encoded_images
        for text in ET.fromstring(base64.b64decode(encoded_image)).itertext()
    ]


def open_report(browser, path, width, height=700):
    """Load the report at `path` in a new page with a viewport of `width` by `height` pixels."""
    page = browser.new_page(viewport={"width": width, "height": height})
    page.goto(path.as_uri())
    return page


def assert_report_renders(browser, path, width):
    """Assert that the report at `path` is self-contained, escaped and fits `width` pixels."""
    events = []
    request_urls = []
    page = browser.new_page(viewport={"width": width, "height": 800})
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: events.append(event))
    # An open dialog blocks the page, and Playwright dismisses it only if there is no listener.
    page.on("dialog", lambda dialog: dialog.dismiss())
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(path.as_uri())

    assert "<script>alert(1)</script> $x^$" in page.inner_text("body")
    assert "数据" in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    image_widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(image_widths) >= 3
    assert min(image_widths) > 200
    with page.expect_download() as download:
        page.click("a[download]")
    assert download.value.suggested_filename.endswith(".svg")
    assert [url for url in request_urls if not url.startswith("data:")] == [path.as_uri()]

    # Positive controls: each listener must record one event, and the page must have caused none.
    with page.expect_console_message() as console_info:
        page.evaluate("console.log('control')")
    with page.expect_event("pageerror") as error_info:
        page.evaluate("setTimeout(() => { throw new Error('control') })")
    with page.expect_event("dialog") as dialog_info:
        page.evaluate("setTimeout(() => alert('control'))")
    assert events == [console_info.value, error_info.value, dialog_info.value]
