"""A workspace: the folder that holds `params.yaml`, the studies, the reports and the store."""

import filecmp
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

from bench.config.params import BUNDLED, Params, WholeProfile
from bench.config.schema import validated
from bench.config.settings import ChairSettings
from bench.config.text import read_yaml
from bench.errors import DamagedError, UserError
from bench.progress import warn
from bench.store.records import (
    RunRecord,
    document_path,
    entries_of,
    is_stored,
    load_checkpoint,
    weights_path,
)
from bench.store.store import Entry, Kind, Store, exported_folders

Location = str | os.PathLike[str]
"""A path as a caller of the Python API may give it."""

_RESERVED_REPORTS = ("sweeps", "snapshots", "captions")


@dataclass(frozen=True)
class Workspace:
    root: Path
    params: Params
    profile_name: str

    @classmethod
    def open(cls, profile: str | None = None, root: Path | None = None) -> Self:
        """Open a folder, by default the current one. Its store takes in what `dvc pull` brought."""
        root = (root or Path()).absolute()
        if not (root / "params.yaml").is_file():
            raise UserError(
                f"{root} is not a workspace: it has no params.yaml. "
                "Change to one, or make one with `bench init DIR`."
            )
        params = checked_params(read_yaml(root / "params.yaml"), "params.yaml")
        profile = profile or params.profile
        params.whole(profile)  # refuses an unknown one
        workspace = cls(root, params, profile)
        adopt(workspace.store, root / "outputs")
        return workspace

    @classmethod
    def open_or_shipped(cls, profile: str, root: Path = Path()) -> Self:
        """Open a folder for one of its profiles. Outside a workspace, they are those of `init`."""
        return cls.open(profile, root if (root / "params.yaml").is_file() else BUNDLED)

    @property
    def profile(self) -> WholeProfile:
        return self.params.whole(self.profile_name)

    @property
    def studies(self) -> list[str]:
        """The studies that `dvc repro` runs in this profile."""
        shared = [name for name in self.params.studies if name not in self.profile.without_studies]
        return [*shared, *(name for name in self.profile.more_studies if name not in shared)]

    @property
    def chair(self) -> ChairSettings | None:
        """The profile's files for CHAIR, by paths that hold from any folder."""
        chair = self.profile.chair
        return chair and ChairSettings(**{name: str(self.root / path) for name, path in chair})

    @property
    def store(self) -> Store:
        return Store(self.root / Path(self.params.store).expanduser())

    @property
    def outputs(self) -> Path:
        """The folder of this profile's DVC outputs."""
        return self.root / "outputs" / self.profile_name

    @property
    def snapshot(self) -> Path:
        """The folder of this profile's snapshot."""
        return self.root / "reports" / "snapshots" / self.profile_name

    @property
    def ablations(self) -> Path:
        return self.root / "ablations"

    @property
    def published(self) -> Path:
        return self.ablations / "published.csv"


def adopt(store: Store, outputs: Path) -> None:
    """Link what the store lacks, but not the results of other weights than its own."""
    lacking: list[tuple[Entry, Store]] = []
    for kind in get_args(Kind):
        for folder in exported_folders(outputs, kind):
            present = {file.name for file in store.folder(kind, folder.name).glob("*")}
            if any(file.name not in present for file in folder.iterdir()):
                lacking.append(((kind, folder.name), Store(folder.parents[1])))

    foreign = _of_other_weights(store, outputs) if lacking else set()
    for entry, source in lacking:
        if entry not in foreign:
            source.export([entry], store.root)


def has_other_weights(store: Store, other: Store, checkpoint: str) -> bool:
    """Tell whether two stores have different trainings under one key."""
    if not all(is_stored(each, "checkpoints", checkpoint) for each in (store, other)):
        return False
    ours = load_checkpoint(store, checkpoint)
    theirs = load_checkpoint(other, checkpoint)
    if ours.checksum and theirs.checksum:
        return ours.checksum != theirs.checksum
    # Each training has its own time, so equal records spare reading the weights.
    if (ours.history, ours.seconds) == (theirs.history, theirs.seconds):
        return False
    paths = [weights_path(each, checkpoint) for each in (store, other)]
    return not all(map(Path.is_file, paths)) or not filecmp.cmp(paths[0], paths[1], shallow=False)


def _of_other_weights(store: Store, outputs: Path) -> set[Entry]:
    foreign: set[Entry] = set()
    for folder in exported_folders(outputs, "runs"):
        source = Store(folder.parents[1])
        with suppress(DamagedError):
            run = RunRecord.load(document_path(source, "runs", folder.name))
            if any(has_other_weights(store, source, key) for key in run.checkpoints.values()):
                foreign |= {("runs", run.id), *entries_of(run)}
                warn(f"{source.root} has run {run.id} with other weights. The store keeps its own.")
    return foreign


def checked_params(values: Mapping[str, Any], where: str) -> Params:
    """Return the content of a `params.yaml`. A fault in any of its profiles is named at once."""
    params = validated(Params, values, where)
    for name in params.profiles:
        if name in _RESERVED_REPORTS:
            raise UserError(f"{where}: reports/{name} has its own use. Rename it.")
        _ = params.whole(name).data
    return params
