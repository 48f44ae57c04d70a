import shutil
import subprocess
import sys

from ruamel.yaml import YAML

from bench.config.scaffold import create_workspace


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
    assert {name.split("/")[1] for name in kept if name.startswith("data/")} == {
        *("studies", "runs", "checkpoints", "predictions", "scores")
    }
    text = b"".join(kept.values()).decode()
    for trace in (
        "data:image/jpeg",
        '"photo": "/',
        '"references": ["a',
        "<UNKNOWN>",
        str(workspace),
    ):
        assert trace not in text

    elsewhere = tmp_path / "elsewhere"
    create_workspace(elsewhere)
    shutil.copy(workspace / "params.yaml", elsewhere)
    data = "reports/snapshots/tiny/data"
    shutil.copytree(workspace / data, elsewhere / data)
    command = [sys.executable, "-m", "bench", "report", "--from-snapshot"]
    subprocess.run(command, cwd=elsewhere, check=True, capture_output=True)
    assert files(elsewhere / "reports/snapshots/tiny") == kept

    shutil.rmtree(workspace / ".store/predictions")
    shutil.rmtree(workspace / "outputs/tiny/score/scores")
    assert "is missing" in bench("report", "--snapshot").err
    assert files(workspace / "reports/snapshots/tiny") == kept
