"""SPICE's wiring. CoreNLP is not at hand, so a script that scores word overlap plays Java."""

import hashlib
import json
import os
import sys
import zipfile

import pytest

from bench.config.settings import SpiceSettings
from bench.data import download
from bench.data.java import java_command
from bench.errors import BenchError, UserError
from bench.metrics import spice_setup
from bench.metrics.scorer import Scorer
from bench.metrics.spice import JARS, Spice

pytestmark = pytest.mark.skipif(os.name != "posix", reason="The stand-in is a POSIX script")

STAND_IN = """
import json, sys
arguments = sys.argv[1:]
if arguments == ["-version"]:
    sys.exit(print('openjdk version "11.0.30"', file=sys.stderr))
assert "stanford-corenlp-3.6.0-models.jar" in arguments[arguments.index("-cp") + 1]
request, _, answer, *flags = arguments[arguments.index("edu.anu.spice.SpiceScorer") + 1 :]
assert flags == ["-subset", "-silent"]
found = []
for item in reversed(json.load(open(request))):
    ours, theirs = set(item["test"].split()), set(" ".join(item["refs"]).split())
    scores = {"All": {"f": len(ours & theirs) / len(theirs)}}
    found.append({"image_id": item["image_id"], "scores": scores})
json.dump(found, open(answer, "w"))
"""


@pytest.fixture
def settings(tmp_path):
    for name in JARS:
        zipfile.ZipFile(tmp_path / name, "w").close()
    (java := tmp_path / "java").write_text(f"#!{sys.executable}\n{STAND_IN}")
    java.chmod(0o755)
    return SpiceSettings(corenlp=str(tmp_path), java=str(java))


def switch_on(workspace, settings):
    params = workspace / "params.yaml"
    params.write_text(
        params.read_text().replace("spice:", f"spice: {settings.model_dump_json()} #")
    )


def test_each_image_gets_its_own_score(settings):
    found = Scorer(settings).score_with(
        "SPICE", ["x", "y"], ["A Dog!", ""], [["a dog", "a big cat"], ["bus"]]
    )
    assert (found.scores, found.statistics) == ({"SPICE": 25}, {"SPICE": [[0.5], [0]]})


def test_switching_it_on_fills_the_cell_and_retrains_nothing(workspace, bench, settings):
    before = bench("ablate", "fpdt_table2", "--model", "fpdt")
    assert "not computed" in before.out
    assert "bench setup-spice" in next(workspace.glob("reports/sweeps/*/index.html")).read_text()
    switch_on(workspace, settings)
    (row,) = bench("ablate", "fpdt_table2", "--model", "fpdt", "--json").json
    assert row["cached"]
    assert row["scores"]["SPICE"] > 0
    options = ["--corenlp", settings.corenlp, "--java", settings.java, "--json"]
    found = bench("score", row["run"], *options).json
    assert found["intervals"]["SPICE"][0] < found["scores"]["SPICE"] == row["scores"]["SPICE"]
    assert found["signature"].endswith("|spice:1.0")


def test_a_broken_set_up_stops_before_training(workspace, bench, settings, tmp_path):
    switch_on(workspace, settings)
    java = tmp_path / "java"
    java.write_text(java.read_text().replace("found = []", "sys.exit('No parser model')"))
    assert "No parser model" in bench("train", "fpdt").err
    (tmp_path / JARS[1]).unlink()
    assert JARS[1] in bench("train", "fpdt").err
    assert not (workspace / ".store/checkpoints").exists()


def test_the_java_of_the_other_metrics_is_refused(settings):
    with pytest.raises(UserError, match="needs Java 11"):
        Spice(settings.model_copy(update={"java": java_command()[0]}))


def test_the_real_jar_starts_on_a_real_java_11_and_asks_for_corenlp(settings):
    if not (java := os.environ.get("BENCH_TEST_JAVA11")):
        pytest.skip("BENCH_TEST_JAVA11 does not name a Java 11")
    with pytest.raises(BenchError, match=r"edu[./]stanford[./]nlp"):
        Spice(settings.model_copy(update={"java": java})).check()


def test_set_up_checks_the_archive_and_prints_the_setting(bench, settings, tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := tmp_path / "source.zip", "w") as file:
        for name in (*JARS, "other.jar"):
            file.writestr(f"{spice_setup.RELEASE}/{name}", "")
    monkeypatch.setattr(
        download, "_download", lambda _, path: path.write_bytes(archive.read_bytes())
    )
    command = ("setup-spice", tmp_path / "spice", "--java", settings.java)
    assert "SHA-256" in bench(*command).err
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    monkeypatch.setattr(spice_setup, "CORENLP", spice_setup.CORENLP._replace(sha256=checksum))
    printed = json.loads(bench(*command).out.partition("\nspice: ")[2])
    assert sorted(os.listdir(printed["corenlp"])) == sorted(JARS)
