import shutil
import subprocess
import sys
import tarfile

import pytest
from PIL import Image
from ruamel.yaml import YAML

from bench.errors import UserError
from bench.store.snapshots import ARCHIVE, pack, snapshot_data
from bench.workspace.scaffold import create_workspace


def files(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*.*") if f.is_file()}


def test_a_snapshot_keeps_no_data_and_renders_alone(workspace, bench, tmp_path, resources, plots):
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    yaml.dump({**params, "studies": ["headline"]}, workspace / "params.yaml")
    assert "dvc repro" in bench("report", "--snapshot").err
    assert "no snapshot" in bench("report", "--from-snapshot").err
    for arguments in (["stage", "score"], ["report"], ["report", "--snapshot"]):
        assert bench(*arguments).status == 0
    assert "data:image/jpeg" in (workspace / "reports/tiny/headline.html").read_text()
    assert "snapshots/tiny/index.html" in (workspace / "reports/index.html").read_text()

    kept = files(workspace / "reports/snapshots/tiny")
    with snapshot_data(workspace / "reports/snapshots/tiny") as data:
        documents = files(data)
    assert {name.split("/")[0] for name in documents} == {
        *("studies", "runs", "checkpoints", "predictions", "scores")
    }
    pages = {name: content for name, content in kept.items() if name != ARCHIVE}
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
    (elsewhere / "reports/snapshots/tiny" / ARCHIVE).write_bytes(kept[ARCHIVE])
    command = [sys.executable, "-m", "bench", "report", "--from-snapshot"]
    subprocess.run(command, cwd=elsewhere, check=True, capture_output=True)
    assert files(elsewhere / "reports/snapshots/tiny") == kept

    # The demo's scenes are always at hand, so a second copy has them, out of git's sight.
    copy = elsewhere / "reports/snapshots/tiny.with-photos"
    page = (copy / "headline.html").read_text()
    assert page.count("data:image/jpeg") == page.count("<b>References</b>") == 6
    assert "put back from your dataset, which is the one that its runs used" in page
    assert (copy / ".gitignore").read_text() == "*\n"

    # A second snapshot of the same runs changes nothing for git, and clears away the old layout.
    (workspace / "reports/snapshots/tiny/data/studies").mkdir(parents=True)
    (workspace / "reports/snapshots/tiny/data/studies/000-old.json").write_text("{}")
    assert bench("report", "--snapshot").status == 0
    assert files(workspace / "reports/snapshots/tiny") == kept

    shutil.rmtree(workspace / ".store/predictions")
    shutil.rmtree(workspace / "outputs/tiny/score/scores")
    assert "is missing" in bench("report", "--snapshot").err
    assert files(workspace / "reports/snapshots/tiny") == kept


def test_photos_come_back_only_from_a_dataset_that_has_the_images(workspace, bench):
    shutil.copytree(next(workspace.glob(".store/local/demo/*")), workspace / "scenes")
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    params["studies"] = ["mine"]
    params["profiles"]["tiny"]["data"] = {"path": "scenes"}
    yaml.dump(params, workspace / "params.yaml")
    (workspace / "ablations/mine.yaml").write_text("title: T\nmodel: fpdt\ngrid: {t: [0.2, 1]}")
    assert bench("stage", "score").status == bench("report", "--snapshot").status == 0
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
def test_an_archive_that_was_cut_short_is_refused(tmp_path, kept):
    (tmp_path / "studies").mkdir()
    for number in range(3):
        (tmp_path / f"studies/{number}.json").write_text(str(list(range(number, 20_000))))
    pack(tmp_path, tmp_path / ARCHIVE)
    whole = (tmp_path / ARCHIVE).read_bytes()
    (tmp_path / ARCHIVE).write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(UserError, match="is damaged"), snapshot_data(tmp_path):
        pass


@pytest.mark.parametrize(
    ("name", "kind"), [("../a.json", tarfile.REGTYPE), ("studies/a.json", tarfile.SYMTYPE)]
)
def test_an_archive_with_anything_but_documents_is_refused(tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.type = kind
    with tarfile.open(tmp_path / ARCHIVE, "w:xz") as archive:
        archive.addfile(member)
    with pytest.raises(UserError, match="is no snapshot's data"), snapshot_data(tmp_path):
        pass
