"""The one archive that exports and snapshots are: a zip in the store's own layout.

    archive.json           whether it has the weights and the datasets' manifests
    KIND/KEY/FILE          entries of the store
    studies/NNN-NAME.json  measured tables
    ablations/, profiles/  the study files and the profiles that made them
    code/                  the workspace's own files that its models need

Without weights, all that is left names the same images over and over. It is then packed together,
as `documents.tar.xz` in the zip, which takes less than half the space. Nothing has a date, so the
same data give the same bytes.

Earlier releases wrote the same layout without `archive.json`: exports as a zip, and snapshots as
`data.tar.xz` or as a folder.
"""

import io
import json
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, get_args

from bench.config.schema import replaced
from bench.config.text import check_extent
from bench.errors import DamagedError, NewerVersionError, UserError
from bench.store.files import (
    PARTIAL,
    Document,
    Format,
    atomic,
    link,
    opened_zip,
    read_json,
    write_bytes,
    write_json,
)
from bench.store.listing import damaged_entries
from bench.store.manifests import check_manifest
from bench.store.privacy import restored, without_paths
from bench.store.records import (
    Checkpoint,
    RunRecord,
    document_path,
    has_weights,
    is_stored,
    parameters_of,
    run_paths,
    untrained_phases,
)
from bench.store.removal import claim, discard_results_of
from bench.store.store import Entry, Kind, Store
from bench.store.workspace import Workspace, has_other_weights

SNAPSHOT_DATA = "data.zip"
_EARLIER_SNAPSHOTS = ("data.tar.xz", "data")
_INDEX = "archive.json"
_TOGETHER = "documents.tar.xz"
_MEMBER = re.compile(
    rf"({'|'.join(get_args(Kind))})/[0-9a-f]{{16}}/\w[\w.]*"
    r"|archive\.json|documents\.tar\.xz|studies/\w[\w.-]*\.json"
    r"|(ablations|profiles)/\w[\w. -]*\.yaml"
    r"|code(/\w[\w.-]*)+\.(py|yaml)"
)


class Index(Document):
    FORMAT = Format("archive")

    has_weights: bool
    has_manifests: bool


class Archive(NamedTuple):
    """An archive that is unpacked into a temporary folder."""

    path: Path
    store: Store
    holds: Index

    @property
    def entries(self) -> list[Entry]:
        """Each comes after those that it is made from. A run's record says that they are there."""
        root = self.store.root
        return [
            (kind, each.name) for kind in get_args(Kind) for each in sorted(root.glob(f"{kind}/*"))
        ]

    def files(self, folder: str) -> dict[str, Path]:
        """Return the files below one of its folders, by their names from there."""
        root = self.store.root / folder
        found = sorted(file for file in root.rglob("*") if file.is_file())
        return {file.relative_to(root).as_posix(): file for file in found}


def write_archive(
    out: Path,
    store: Store,
    entries: Iterable[Entry],
    files: Mapping[str, bytes],
    holds: Index,
    workspace: Workspace,
) -> None:
    """Pack some files, and those of the entries that a store has, without the workspace's paths."""
    stored = sorted({entry for entry in entries if is_stored(store, *entry)})
    for error in damaged_entries(store, stored).values():
        raise error
    for name in files:
        if not _MEMBER.fullmatch(name):
            raise UserError(f"An archive cannot hold a file that is named {name!r}. Rename it.")

    documents = dict(files)
    for entry in stored:
        name = document_path(store, *entry).relative_to(store.root).as_posix()
        documents[name] = _shared_document(store, entry, holds, workspace)
    if not holds.has_weights:
        documents = {_TOGETHER: _packed_together(documents)}
    index = json.dumps(Index.FORMAT.header() | holds.model_dump()).encode()

    with atomic(out) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, content in {_INDEX: index, **documents}.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
        for kind, key in stored if holds.has_weights else []:
            for file in sorted(store.folder(kind, key).iterdir()):
                if file.suffix not in (".json", PARTIAL):
                    archive.write(file, f"{kind}/{key}/{file.name}")


def _packed_together(documents: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        # The tables come first, so that they can be read without all the rest.
        for name, content in sorted(documents.items(), key=lambda each: not _is_table(each[0])):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _is_table(name: str) -> bool:
    return name.startswith("studies/")


def _shared_document(store: Store, entry: Entry, holds: Index, workspace: Workspace) -> bytes:
    kind, key = entry
    path = document_path(store, kind, key)
    stored = read_json(path)
    content = without_paths(stored, workspace)
    if kind == "checkpoints" and not holds.has_weights:
        parameters = parameters_of(store, key)
        content |= {"vocabulary": [], "has_weights": False, "parameters": parameters}
    if kind == "data":
        if [each["id"] for each in content["images"]] != [each["id"] for each in stored["images"]]:
            raise UserError(
                f"An earlier version put paths or signed addresses into the ids of {path}. "
                "Train its runs again, and export those."
            )
        if not workspace.params.photos:
            content["images"] = [image | {"references": []} for image in content["images"]]
            content["has_references"] = False
    return f"{json.dumps(content)}\n".encode()


def snapshot_data(folder: Path) -> Path | None:
    """Return the archive in a snapshot's folder, whichever release wrote it."""
    paths = (folder / name for name in (SNAPSHOT_DATA, *_EARLIER_SNAPSHOTS))
    return next((path for path in paths if path.exists()), None)


def remove_earlier_data(snapshot: Path) -> None:
    """Delete what an earlier release wrote into a snapshot, now that an archive has replaced it."""
    packed, folder = (snapshot / name for name in _EARLIER_SNAPSHOTS)
    packed.unlink(missing_ok=True)
    for path in sorted([folder, *folder.rglob("*")], reverse=True):
        if path.is_file() and _MEMBER.fullmatch(path.relative_to(folder).as_posix()):
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()


@contextmanager
def opened_archive(
    path: Path, within: Path | None = None, only_tables: bool = False
) -> Iterator[Archive]:
    """Unpack an export, a snapshot's data, or the data in a snapshot's folder.

    With `only_tables`, the store's entries may be missing.
    """
    if path.is_dir():
        path = snapshot_data(path) or path
    with tempfile.TemporaryDirectory(dir=within) as temporary:
        root = Path(temporary)
        is_earlier_snapshot = path.is_dir() or path.suffix.lower() == ".xz"
        if path.is_dir():
            _copy_folder(path, root)
        elif is_earlier_snapshot:
            _unpack_tar(path, root, path, only_tables)
        else:
            _unpack_zip(path, root, only_tables)

        holds = Index(has_weights=not is_earlier_snapshot, has_manifests=not is_earlier_snapshot)
        try:
            if (root / _INDEX).exists():
                holds = Index.load(root / _INDEX)
            if is_earlier_snapshot:
                for document in root.glob("checkpoints/*/checkpoint.json"):
                    replaced(Checkpoint.load(document), has_weights=False).save(document)
            yield Archive(path, Store(root), holds)
        except DamagedError as error:
            if not error.path.is_relative_to(root):
                raise
            member = error.path.relative_to(root)
            if isinstance(error, NewerVersionError):
                raise NewerVersionError(path / member, error.reason) from error
            raise UserError(f"{path} is damaged: of its {member}, {error.reason}.") from error


def _check_members(path: Path, sizes: Mapping[str, int], root: Path) -> None:
    for name in sizes:
        if not _MEMBER.fullmatch(name):
            raise UserError(f"{path} is no file of runs: it holds {name!r:.80}.")
    if sum(sizes.values()) > shutil.disk_usage(root).free:
        raise UserError(f"{path} unpacks to more than {root.parent} has free.")


def _unpack_zip(path: Path, root: Path, only_tables: bool) -> None:
    with opened_zip(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        _check_members(path, {member.filename: member.file_size for member in members}, root)
        archive.extractall(root, members)
    if (root / _TOGETHER).exists():
        _unpack_tar((root / _TOGETHER).rename(root / "packed"), root, path, only_tables)


def _unpack_tar(packed: Path, root: Path, path: Path, only_tables: bool) -> None:
    """Unpack the archive at `path`, or a part of it."""
    try:
        with tarfile.open(packed, "r:xz") as archive:
            for member in archive:
                if only_tables and not _is_table(member.name):
                    if (root / "studies").exists():
                        break
                    continue
                content = archive.extractfile(member) if member.isfile() else None
                if content is None:
                    raise UserError(f"{path} is no file of runs: it holds {member.name!r:.80}.")
                _check_members(path, {member.name: member.size}, root)
                (root / member.name).parent.mkdir(parents=True, exist_ok=True)
                with (root / member.name).open("wb") as target:
                    shutil.copyfileobj(content, target)
    except (tarfile.TarError, lzma.LZMAError, EOFError, FileNotFoundError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error


def _copy_folder(folder: Path, root: Path) -> None:
    if not (folder / "studies").is_dir():
        raise UserError(f"{folder} is a folder, and no snapshot.")
    for file in folder.rglob("*.json"):
        name = file.relative_to(folder).as_posix()
        if _MEMBER.fullmatch(name):
            write_bytes(root / name, file.read_bytes())


def checked_runs(archive: Archive) -> list[RunRecord]:
    """Return an archive's runs, after checking that all which it says it holds is whole."""
    packed = archive.store
    for document in packed.root.rglob("*.json"):
        check_extent(read_json(document), f"The file's {document.relative_to(packed.root)}")
    for error in damaged_entries(packed, archive.entries).values():
        raise error
    runs = []
    for key, path in sorted(run_paths(packed).items()):
        run = RunRecord.load(path)
        if run.id != key:
            raise DamagedError(path, "it is the record of another run")
        if untrained_phases(packed, run):
            raise UserError(f"Run {run.id} lacks its weights.")
        if archive.holds.has_manifests and run.predictions:  # the authors' weights have no data
            check_manifest(packed, run.data)
        runs.append(run)
    return runs


def take_in(archive: Archive, workspace: Workspace) -> list[RunRecord]:
    """Add an archive's entries to the store, and return its runs.

    Nothing is added unless all of it is whole. Only what is damaged or lacks its weights is
    replaced.
    """
    store = workspace.store
    packed = archive.store
    runs = checked_runs(archive)
    entries = [entry for entry in archive.entries if is_stored(packed, *entry)]
    if not entries:
        raise UserError(f"{archive.path} holds no runs.")

    outworn = set(damaged_entries(store, entries))
    for run in runs:
        for key in run.checkpoints.values():
            if ("checkpoints", key) in outworn:
                continue
            if has_other_weights(store, packed, key):
                raise UserError(
                    f"The store has other weights under the keys of run {run.id}, which were "
                    "trained in another precision or on another machine. Remove your run, or "
                    "import into a workspace with another store. Nothing was imported."
                )

    for run in runs:
        path = document_path(packed, "runs", run.id)
        content = read_json(path)
        write_json(path, content | {"settings": restored(content["settings"], workspace)})
        claim(workspace, run.id)
        weights: Entry = ("checkpoints", run.checkpoint)
        if weights in outworn or not is_stored(store, *weights):
            discard_results_of(store, run.checkpoint)

    for entry in entries:
        kind, key = entry
        with store.lock(*entry):
            is_outworn = entry in outworn
            if kind == "checkpoints" and not is_outworn:
                is_outworn = has_weights(packed, key) and not has_weights(store, key)
            if is_outworn:
                # An entry's document goes last, because it marks the entry as finished.
                files = packed.folder(*entry).iterdir()
                for file in sorted(files, key=lambda file: file.suffix == ".json"):
                    link(file, store.folder(*entry) / file.name)
            packed.export([entry], store.root)
    return runs
