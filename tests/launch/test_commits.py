"""The commits that a run records. `.ci/ship` checks that of an installed package."""

import json
import runpy
import shutil
import subprocess

import pytest

from bench.launch import commits


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True).strip()


def repository(folder):
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "First")
    return git(folder, "rev-parse", "HEAD")


def own_commit_in(checkout):
    return runpy.run_path(str(checkout / "bench/launch/commits.py"))["own_commit"]()


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    (folder / "bench/launch").mkdir(parents=True)
    shutil.copy(commits.__file__, folder / "bench/launch")
    (folder / "params.yaml").write_text("profile: demo")
    return folder


def test_a_checkout_is_dirty_by_its_code_alone(checkout):
    name = repository(checkout)
    (checkout / "params.yaml").write_text("profile: flickr8k")
    assert own_commit_in(checkout) == (name, False)
    (checkout / "bench/new.py").touch()
    assert own_commit_in(checkout) == (name, True)


def test_a_copy_does_not_take_the_commit_of_a_repository_around_it(checkout, monkeypatch):
    name = repository(checkout.parent)
    monkeypatch.chdir(checkout)
    assert (own_commit_in(checkout), commits.workspace_commit()) == ((None, None), (name, False))


def test_a_built_package_has_the_commit_that_it_was_built_from(checkout):
    repository(checkout)
    stamp = {"name": "a" * 40, "is_dirty": False}
    (checkout / "bench/launch" / commits.STAMP.name).write_text(json.dumps(stamp))
    assert own_commit_in(checkout) == ("a" * 40, False)
