"""A folder of pages: their templates, and replacing or deleting only the files that we wrote."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bench.config.overrides import shown
from bench.errors import UserError
from bench.evidence.facts import signed
from bench.experiment.pictures import side
from bench.progress import duration
from bench.reporting import drawing
from bench.reporting.drawing import Plot, svg_name
from bench.reporting.layout import CODE_SPAN, number, spans
from bench.reporting.overlays import box_colours, shade
from bench.reporting.rows import changed_settings_of, example_label, shown_label
from bench.reporting.tables import interval_note, trial_cells
from bench.reporting.wording import (
    budget_text,
    counted,
    data_name,
    data_text,
    doubt_text,
    setback_text,
    with_origin,
)
from bench.store.cache import cached_file
from bench.store.files import PARTIAL, link, write_text
from bench.store.store import Store
from bench.store.workspace import Workspace

LEDGER = ".written"
"""Has a line for each of our files: its checksum, and its name."""

# Earlier versions kept no ledger. They named these files by keys, and wrote this into the others.
_EARLIER_NAME = re.compile(
    r"(runs|plots|images|photos|datasets)/[0-9a-f]{16}\.(html|yaml|svg|js|jpg)"
)
_EARLIER_TEXT = re.compile(
    r" · captionbench</title>|\. Measured with the .* profile|\Aprofile,data,split,group,|\A\*\n\Z"
)


class Folder:
    """Files are not flushed to the disk, because there are many and all can be rendered again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.written: dict[str, str] = {}
        """The checksum of each file that this object has written, by its name."""
        self._ledger: dict[str, set[str]] = defaultdict(set)
        with suppress(FileNotFoundError):
            for line in (path / LEDGER).read_text("utf-8", "replace").splitlines():
                checksum, _, name = line.partition(" ")
                self._ledger[name].add(checksum)

    def is_foreign(self, name: str) -> bool:
        """Tell whether a file has this name, and is not as we wrote it."""
        file = self.path / name
        if not file.is_file():
            return file.exists()
        content = file.read_bytes()
        if name in self._ledger:
            return _checksum(content) not in self._ledger[name]
        text = content.decode(errors="replace")
        return not (_EARLIER_NAME.fullmatch(name) or _EARLIER_TEXT.search(text))

    def has(self, name: str) -> bool:
        """Tell whether a file is there as we wrote it."""
        return name in self._ledger and (self.path / name).is_file() and not self.is_foreign(name)

    def write(self, name: str, content: bytes | Path) -> Path:
        """Write some bytes, or link a file."""
        path = self.path / name
        data = content.read_bytes() if isinstance(content, Path) else content
        checksum = _checksum(data)
        is_there = path.is_file() and path.read_bytes() == data
        if not is_there and self.is_foreign(name):
            raise UserError(
                f"{path} is in the report's way, and captionbench did not write it as it is. "
                "Move or delete it, and repeat the command."
            )

        # The ledger comes first, so that a kill leaves no file of ours that it lacks.
        path.parent.mkdir(parents=True, exist_ok=True)
        if checksum not in self._ledger.get(name, ()):
            self._note(name, checksum)
        self.written[name] = checksum
        if is_there:
            return path
        if isinstance(content, Path):
            link(content, path)
        else:
            unfinished = path.with_name(f".{checksum}{PARTIAL}")
            unfinished.write_bytes(data)
            unfinished.replace(path)  # never in place, as it may be a link into DVC's cache
        return path

    def sweep(self) -> None:
        """Delete those of our files that this object has not written."""
        for file in sorted(self.path.rglob("*"), reverse=True):
            name = file.relative_to(self.path).as_posix()
            is_listed = name in self._ledger or _EARLIER_NAME.fullmatch(name)
            if is_listed and name not in self.written and not self.is_foreign(name):
                file.unlink()
                with suppress(OSError):
                    file.parent.rmdir()  # if that has left it empty

        self._ledger = defaultdict(set, {name: {each} for name, each in self.written.items()})
        if self.written:
            lines = [f"{checksum} {name}\n" for name, checksum in sorted(self.written.items())]
            write_text(self.path / LEDGER, "".join(lines))
        else:
            (self.path / LEDGER).unlink(missing_ok=True)
            with suppress(OSError):
                self.path.rmdir()

    def _note(self, name: str, checksum: str) -> None:
        ledger = self.path / LEDGER
        if ledger.exists() and ledger.stat().st_nlink > 1:  # it is a link into DVC's cache
            write_text(ledger, ledger.read_text("utf-8", "replace"))
        with ledger.open("a", encoding="utf-8") as file:
            file.write(f"{checksum} {name}\n")
        self._ledger[name].add(checksum)


def _checksum(content: bytes) -> str:
    """Git may change the ends of a committed file's lines, which is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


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
    read: dict[object, Any] = field(default_factory=dict)
    """What has been read from the store. Two copies of one report can share it."""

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
            name = f"plots/{svg_name(plot)}"
            cached = self.workspace.store.scratch("plots") / Path(name).name
            self.files.write(
                name, cached_file(cached, partial(self._draw, plot, name)).read_bytes()
            )
            found.append((name, plot))
        return found

    def _draw(self, plot: Plot, name: str, file: Path) -> None:
        """A snapshot in a fresh clone has its plots already, so they need no drawing."""
        is_drawn = self.files.has(name)
        file.write_bytes(
            (self.folder / name).read_bytes() if is_drawn else drawing.draw(plot).encode()
        )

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
        *(budget_text, counted, data_name, data_text, with_origin, doubt_text, setback_text),
        *(changed_settings_of, example_label, shown_label, trial_cells),
        *(
            duration,
            interval_note,
            number,
            shade,
            shown,
            side,
            signed,
            box_colours,
            spans,
            with_code,
        ),
    )
    environment.filters |= {function.__name__: function for function in filters}
    return environment
