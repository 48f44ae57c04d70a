"""The templates, and the folder that a set of pages is written into."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bench.config.overrides import shown
from bench.experiment.pictures import side
from bench.progress import duration
from bench.reporting.drawing import Plot, svg_file
from bench.reporting.layout import CODE_SPAN, number, spans
from bench.reporting.shading import shade
from bench.reporting.tables import interval_note
from bench.store.files import link
from bench.store.store import Store
from bench.store.workspace import Workspace


class Link(NamedTuple):
    address: str
    """From the site's folder."""
    text: str


@dataclass(frozen=True)
class Site:
    """A folder of pages. They need nothing outside it, so it can be copied anywhere.

    Its files are not written atomically, because there are many and all can be rendered again.
    """

    folder: Path
    store: Store
    """Where the runs, captions and scores that it shows are read from."""
    plot_cache: Path
    links: tuple[Link, ...] = ()
    """The navigation bar of every page."""
    tables: tuple[Link, ...] = ()
    """That bar's menu."""

    def clear(self) -> None:
        """Remove the pages and files of which some may no longer be shown."""
        for name in ("runs", "plots", "images", "photos", "datasets"):
            if (self.folder / name).exists():
                shutil.rmtree(self.folder / name)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # it may be a link into DVC's cache
        path.write_bytes(text.encode())
        return path

    def page(self, name: str, template: str, **values: Any) -> Path:
        """Write a page. In its template, `root` leads from the page to the site's folder."""
        frame = {"site": self, "here": name, "root": "../" * name.count("/")}
        return self.write(name, _templates().get_template(template).render(values | frame))

    def plots(self, plots: Iterable[Plot]) -> list[tuple[str, Plot]]:
        """Draw the plots into the folder, and return each with its address from there."""
        found = []
        for plot in plots:
            cached = svg_file(plot, self.plot_cache)
            self.write(f"plots/{cached.name}", cached.read_text("utf-8"))
            found.append((f"plots/{cached.name}", plot))
        return found

    def photos(self, thumbnails: Mapping[str, Path]) -> dict[str, str]:
        """Link the images' thumbnails into the folder, and return each one's address from there."""
        addresses = {}
        for image, file in thumbnails.items():
            addresses[image] = f"photos/{file.name}"
            if not (self.folder / addresses[image]).exists():
                link(file, self.folder / addresses[image])
        return addresses


def site_in(workspace: Workspace, *folder: str) -> Site:
    """Return the site in this folder below `reports/`."""
    store = workspace.store
    return Site(workspace.root.joinpath("reports", *folder), store, store.scratch("plots"))


def with_code(text: str) -> Markup:
    """Escape a sentence, and set what it has between backticks as code."""
    return Markup(CODE_SPAN.sub(r"<code>\1</code>", str(escape(text))))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("bench.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (counted, duration, interval_note, number, shade, shown, side, spans, with_code)
    environment.filters |= {function.__name__: function for function in filters}
    return environment
