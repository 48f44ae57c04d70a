"""The build hook that puts the checkout's commit into a package, for the records of its runs."""

import json
import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CommitHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        # The package cannot be imported here, as its dependencies are not installed.
        commits = runpy.run_path(f"{self.root}/bench/launch/commits.py")
        stamp = commits["STAMP"]
        # An editable package asks git when it runs, and a source archive already has its stamp.
        if version == "editable" or stamp.exists():
            return
        file = Path(self._folder.name, stamp.name)
        file.write_text(json.dumps(commits["own_commit"]()._asdict()))
        build_data["force_include"][str(file)] = f"bench/launch/{stamp.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
