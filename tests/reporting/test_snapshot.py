import shutil
import subprocess
import sys
import tarfile

import pytest
from PIL import Image
from ruamel.yaml import YAML

from bench.errors import UserError
from bench.store.archives import SNAPSHOT_DATA, opened_archive
from bench.workspace.scaffold import create_workspace
from tests.helpers.snapshot import FOLDER


def files(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*.*") if f.is_file()}


@pytest.mark.long
def test_a_snapshot_keeps_no_data_and_renders_alone(workspace, bench, tmp_path, resources, plots):
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    yaml.dump({**params, "studies": ["headline"]}, workspace / "params.yaml")
    assert "dvc repro" in bench("report", "--snapshot").err
    assert "no snapshot" in bench("report", "--from-snapshot").err
    for arguments in (
        ["stage", "plan"],
        ["stage", "train"],
        ["stage", "score"],
        ["report"],
        ["report", "--snapshot"],
    ):
        assert bench(*arguments).status == 0
    headline = (workspace / "reports/tiny/headline.html").read_text()
    assert "data:image/jpeg" in headline
    assert "does not rank their architectures" in headline
    assert "snapshots/tiny/index.html" in (workspace / "reports/index.html").read_text()

    kept = files(workspace / "reports/snapshots/tiny")
    with opened_archive(workspace / "reports/snapshots/tiny") as archive:
        documents = files(archive.store.root)
    assert {name.split("/")[0] for name in documents} == {
        *("archive.json", "studies", "runs", "checkpoints", "predictions", "scores")
    }
    pages = {name: content for name, content in kept.items() if name != SNAPSHOT_DATA}
    text = b"".join((pages | documents).values()).decode()
    for trace in (
        "data:image/jpeg",
        '"photo": "/',
        '"references": ["a',
        '"references":[["',
        "<UNKNOWN>",
        str(workspace),
    ):
        assert trace not in text

    elsewhere = tmp_path / "elsewhere"
    create_workspace(elsewhere)
    shutil.copy(workspace / "params.yaml", elsewhere)
    (elsewhere / "reports/snapshots/tiny").mkdir(parents=True)
    (elsewhere / "reports/snapshots/tiny" / SNAPSHOT_DATA).write_bytes(kept[SNAPSHOT_DATA])
    command = [sys.executable, "-m", "bench", "report", "--from-snapshot"]
    subprocess.run(command, cwd=elsewhere, check=True, capture_output=True)
    assert files(elsewhere / "reports/snapshots/tiny") == kept

    # The demo's scenes are always at hand, so a second copy has them, out of git's sight.
    copy = elsewhere / "reports/snapshots/tiny.with-photos"
    page = (copy / "headline.html").read_text()
    assert page.count("data:image/jpeg") == page.count("<b>References</b>") == 6
    assert "come from your dataset, which is the one that its runs used" in page
    assert (copy / ".gitignore").read_text() == "*\n"

    # A second snapshot of the same runs changes nothing for git, and clears away the old layout.
    (workspace / "reports/snapshots/tiny/data/studies").mkdir(parents=True)
    (workspace / "reports/snapshots/tiny/data/studies/000-old.json").write_text("{}")
    assert bench("report", "--snapshot").status == 0
    assert files(workspace / "reports/snapshots/tiny") == kept

    shutil.rmtree(workspace / ".store/predictions")
    shutil.rmtree(workspace / "outputs/tiny/train/predictions")
    assert "is missing" in bench("report", "--snapshot").err
    assert files(workspace / "reports/snapshots/tiny") == kept


@pytest.mark.long
def test_photos_come_back_only_from_a_dataset_that_has_the_images(workspace, bench, stages):
    shutil.copytree(next(workspace.glob(".store/local/demo/*")), workspace / "scenes")
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    params["studies"] = ["mine"]
    params["profiles"]["tiny"]["data"] = {"path": "scenes"}
    yaml.dump(params, workspace / "params.yaml")
    (workspace / "ablations/mine.yaml").write_text("title: T\nmodel: fpdt\ngrid: {t: [0.2, 1]}")
    stages("score")
    assert bench("report", "--snapshot").status == 0
    copy = workspace / "reports/snapshots/tiny.with-photos"
    assert not copy.exists()

    photo = next(workspace.glob("scenes/**/val-00001.png"))
    Image.open(photo).resize((50, 50)).save(photo)
    assert str(copy.relative_to(workspace)) in bench("report", "--from-snapshot").out
    assert "differ from those that the runs used" in (copy / "images/index.html").read_text()

    shutil.rmtree(workspace / "scenes")
    outcome = bench("report", "--from-snapshot")
    assert (outcome.status, copy.exists()) == (0, False)
    assert "No copy with photos is rendered" in outcome.err


@pytest.mark.parametrize("kept", [0, 0.5, 0.95])
@pytest.mark.parametrize(
    ("whole", "cause"),
    [
        (FOLDER / SNAPSHOT_DATA, "not a readable zip"),
        (FOLDER.parents[2] / "tests/fixtures/released-flickr8k.tar.xz", "is damaged"),
    ],
)
def test_an_archive_that_was_cut_short_is_refused(tmp_path, kept, whole, cause):
    content = whole.read_bytes()
    (tmp_path / whole.name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(UserError, match=cause), opened_archive(tmp_path / whole.name):
        pass


@pytest.mark.parametrize(
    ("name", "kind"), [("../a.json", tarfile.REGTYPE), ("studies/a.json", tarfile.SYMTYPE)]
)
def test_an_archive_with_anything_but_documents_is_refused(tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.type = kind
    with tarfile.open(tmp_path / "data.tar.xz", "w:xz") as archive:
        archive.addfile(member)
    with pytest.raises(UserError, match="is no file of runs"), opened_archive(tmp_path):
        pass
