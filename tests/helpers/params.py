"""Changing the workspace's params.yaml."""

from contextlib import contextmanager
from pathlib import Path

from ruamel.yaml import YAML


@contextmanager
def edited_params(folder=Path()):
    yaml = YAML()
    params = yaml.load(folder / "params.yaml")
    yield params
    yaml.dump(params, folder / "params.yaml")
