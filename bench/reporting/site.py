"""The templates, and the folder that a set of pages is written into."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bench.config.overrides import shown
from bench.experiment.pictures import side
from bench.progress import duration
from bench.reporting.drawing import Plot, svg_file
from bench.reporting.layout import number, spans
from bench.reporting.shading import shade
from bench.reporting.tables import interval_note
from bench.store.store import Store
from bench.store.workspace import Workspace


@dataclass(frozen=True)
class Site:
    """A folder of pages. They link only to each other, so it can be copied anywhere.

    Its files are not written atomically, because there are many and all can be rendered again.
    """

    folder: Path
    store: Store
    """Where the records of the runs that get a page are read from."""
    plot_cache: Path

    def clear(self) -> None:
        """Remove the pages of runs and the plots, some of which may no longer be shown."""
        for name in ("runs", "plots"):
            if (self.folder / name).exists():
                shutil.rmtree(self.folder / name)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # it may be a link into DVC's cache
        path.write_bytes(text.encode())
        return path

    def page(self, name: str, template: str, **values: Any) -> Path:
        return self.write(name, _templates().get_template(template).render(values))

    def plots(self, plots: Iterable[Plot]) -> list[tuple[str, Plot]]:
        """Draw the plots into the folder, and return each with its address from there."""
        found = []
        for plot in plots:
            cached = svg_file(plot, self.plot_cache)
            self.write(f"plots/{cached.name}", cached.read_text("utf-8"))
            found.append((f"plots/{cached.name}", plot))
        return found


def site_in(workspace: Workspace, *folder: str) -> Site:
    """Return the site in this folder below `reports/`."""
    store = workspace.store
    return Site(workspace.root.joinpath("reports", *folder), store, store.scratch("plots"))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("bench.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (duration, interval_note, number, shade, shown, side, spans)
    environment.filters |= {function.__name__: function for function in filters}
    return environment
