"""A workspace: the folder that holds `params.yaml`, the studies, the reports and the store."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bench.config.params import Params, Profile
from bench.config.schema import validated
from bench.config.text import read_yaml
from bench.errors import UserError, unknown
from bench.store.adoption import adopt
from bench.store.store import Store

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
        params = validated(Params, read_yaml(root / "params.yaml"), "params.yaml")
        for name in _RESERVED_REPORTS:
            if name in params.profiles:
                raise UserError(f"params.yaml: reports/{name} has its own use. Rename it.")
        profile = profile or params.profile
        if profile not in params.profiles:
            raise unknown("profile", profile, params.profiles)

        workspace = cls(root, params, profile)
        adopt(workspace.store, root / "outputs")
        return workspace

    @property
    def profile(self) -> Profile:
        return self.params.profiles[self.profile_name]

    @property
    def studies(self) -> list[str]:
        """The studies that `dvc repro` runs in this profile."""
        shared = self.params.studies
        return [*shared, *(name for name in self.profile.more_studies if name not in shared)]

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
