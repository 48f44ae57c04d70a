"""A folder of reports, in which we replace and delete only the files that we wrote."""

import hashlib
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from bench.errors import UserError
from bench.store.files import PARTIAL, link, write_text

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
            partial = path.with_name(f".{checksum}{PARTIAL}")
            partial.write_bytes(data)
            partial.replace(path)  # never in place, as it may be a link into DVC's cache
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
