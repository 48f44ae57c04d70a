import pytest


@pytest.fixture
def page(program):
    """A tab of Chromium without a network. An error or a request beyond the disk fails the test."""
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        size = {"width": 1280, "height": 800}
        permissions = ["clipboard-read", "clipboard-write"]
        tab = browser.new_context(offline=True, viewport=size, permissions=permissions).new_page()
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        yield tab
        browser.close()
    assert faults == []
