"""The README's picture: the forest plots of the committed Flickr8k report, as a browser draws it.

Run it with `python -m benchmarks.claims_picture` after the snapshot has changed. It needs Chromium.
"""

import io
import shutil
from pathlib import Path

from bs4 import BeautifulSoup
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from playwright.sync_api import sync_playwright

CHECKOUT = Path(__file__).parents[1]
PAGE = CHECKOUT / "reports/snapshots/flickr8k/index.html"
PICTURE = CHECKOUT / "docs/claims.png"
PLOT = ".parts"


def plotted_text() -> str:
    """Return the plot's words and figures. The picture keeps them, so a stale one can be told."""
    (plot,) = BeautifulSoup(PAGE.read_text("utf-8"), "html.parser").select(PLOT)
    return " ".join(plot.stripped_strings)


def screenshot() -> Image.Image:
    chromium = shutil.which("chromium")
    if chromium is None:
        raise SystemExit("The picture needs `chromium` on the PATH.")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(PAGE.as_uri())
        png = page.locator(PLOT).screenshot()
    return Image.open(io.BytesIO(png)).convert("RGB")


def main() -> None:
    notes = PngInfo()
    notes.add_itxt("Description", plotted_text(), zip=True)
    screenshot().quantize().save(PICTURE, pnginfo=notes, optimize=True)


if __name__ == "__main__":
    main()
