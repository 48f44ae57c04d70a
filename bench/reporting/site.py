"""The templates, and the folder that a set of pages is written into."""

import base64
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from PIL import Image

from bench.config.overrides import shown
from bench.experiment.pictures import side
from bench.progress import duration
from bench.reporting.drawing import Plot, svg_file
from bench.reporting.folder import Folder
from bench.reporting.layout import CODE_SPAN, number, spans
from bench.reporting.rows import changed_settings_of, example_label, shown_label
from bench.reporting.tables import interval_note, trial_cells
from bench.reporting.wording import (
    budget_text,
    counted,
    data_name,
    data_text,
    departure_text,
    doubt_text,
    setback_text,
)
from bench.store.store import Store
from bench.store.workspace import Workspace


class Link(NamedTuple):
    address: str
    """From the site's folder."""
    text: str


@dataclass(frozen=True)
class Site:
    """A folder of pages. They need nothing outside it, so it can be copied anywhere."""

    files: Folder
    store: Store
    """Where the runs, captions and scores that it shows are read from."""
    workspace: Workspace
    links: tuple[Link, ...] = ()
    """The navigation bar of every page."""
    tables: tuple[Link, ...] = ()
    """That bar's menu."""

    @property
    def folder(self) -> Path:
        return self.files.path

    def write(self, name: str, text: str) -> Path:
        return self.files.write(name, text.encode())

    def keep_out_of_git(self) -> None:
        """For pages that show photos or references. A user's own `.gitignore` stays as it is."""
        if not self.files.is_foreign(".gitignore"):
            self.write(".gitignore", "*\n")

    def page(self, name: str, template: str, **values: Any) -> Path:
        """Write a page. In its template, `root` leads from the page to the site's folder."""
        frame = {"site": self, "here": name, "root": "../" * name.count("/")}
        return self.write(name, _templates().get_template(template).render(values | frame))

    def plots(self, plots: Iterable[Plot]) -> list[tuple[str, Plot]]:
        """Draw the plots into the folder, and return each with its address from there."""
        found = []
        for plot in plots:
            cached = svg_file(plot, self.workspace.store.scratch("plots"))
            self.write(f"plots/{cached.name}", cached.read_text("utf-8"))
            found.append((f"plots/{cached.name}", plot))
        return found

    def photos(self, thumbnails: Mapping[str, Path]) -> dict[str, str]:
        """Link the images' thumbnails into the folder, and return each one's address from there."""
        addresses = {}
        for image, file in thumbnails.items():
            addresses[image] = f"photos/{file.name}"
            if addresses[image] not in self.files.written:
                self.files.write(addresses[image], file)
        return addresses


def site_in(workspace: Workspace, *folder: str) -> Site:
    """Return the site in this folder below `reports/`."""
    return Site(Folder(workspace.root.joinpath("reports", *folder)), workspace.store, workspace)


def with_code(text: str) -> Markup:
    """Escape a sentence, and set what it has between backticks as code."""
    return Markup(CODE_SPAN.sub(r"<code>\1</code>", str(escape(text))))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("bench.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        *(budget_text, counted, data_name, data_text, departure_text, doubt_text, setback_text),
        *(changed_settings_of, example_label, shown_label, trial_cells),
        *(duration, interval_note, number, shade, shown, side, spans, with_code),
    )
    environment.filters |= {function.__name__: function for function in filters}
    return environment


# In RGBA. Both colours show on light and dark photos alike.
_LOW = np.array([25, 15, 110, 150])


_HIGH = np.array([255, 225, 0, 215])


def shade(weights: list[float]) -> str:
    """Return a PNG in base64, with a pixel for each cell, to lay over a photo."""
    values = np.reshape(weights, (side(len(weights)), -1, 1))
    colours = _LOW + (_HIGH - _LOW) * values / max(values.max(), 1e-12)
    data = io.BytesIO()
    Image.fromarray(np.round(colours).astype(np.uint8)).save(data, "PNG")
    return base64.b64encode(data.getvalue()).decode()
