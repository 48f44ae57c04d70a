"""SPICE: the real scorer where it is set up, and its wiring with a script in Java's place."""

import hashlib
import json
import os
import sys
import zipfile

import pytest

from bench.config.settings import SpiceSettings
from bench.data import download
from bench.data.graphs import read_caption_graphs
from bench.data.tokenizer import java_command
from bench.errors import BenchError, UserError
from bench.metrics import spice
from bench.metrics.registry import About
from bench.metrics.scorer import Scorer
from bench.metrics.spice import JARS, Spice, SpiceJar

pytestmark = pytest.mark.skipif(os.name != "posix", reason="The stand-in is a POSIX script")

STAND_IN = """
import json, sys
arguments = sys.argv[1:]
if arguments == ["-version"]:
    sys.exit(print('openjdk version "11.0.30"', file=sys.stderr))
assert "stanford-corenlp-3.6.0-models.jar" in arguments[arguments.index("-cp") + 1]
request, _, answer, *flags = arguments[arguments.index("edu.anu.spice.SpiceScorer") + 1 :]
if "-cache" in flags:
    with open(flags[flags.index("-cache") + 1] + "/data.mdb", "a") as cache:
        cache.write("x")
found = []
for item in reversed(json.load(open(request))):
    ours, theirs = set(item["test"].split()), set(" ".join(item["refs"]).split())
    scores = {"All": {"f": len(ours & theirs) / len(theirs)}}
    found.append({"image_id": item["image_id"], "scores": scores})
json.dump(found, open(answer, "w"))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/captionbench/spice"


@pytest.fixture
def real():
    folder = os.environ.get("BENCH_TEST_SPICE")
    if not folder:
        pytest.skip("BENCH_TEST_SPICE does not name a folder that `bench setup-spice` has filled")
    return SpiceSettings(corenlp=f"{folder}/{spice.RELEASE}", java=f"{folder}/java/bin/java")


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
        "SPICE", ["A Dog!", ""], [["a dog", "a big cat"], ["bus"]], About(["x", "y"])
    )
    assert (found.scores, found.statistics) == ({"SPICE": 25}, {"SPICE": [[0.5], [0]]})


@pytest.mark.long
def test_switching_it_on_fills_the_cell_and_retrains_nothing(workspace, bench, settings):
    before = bench("ablate", "fpdt_table2", "--model", "fpdt", "--seeds=1")
    assert "not computed" in before.out
    assert "bench setup-spice" in next(workspace.glob("reports/sweeps/*/index.html")).read_text()
    switch_on(workspace, settings)
    (row,) = bench("ablate", "fpdt_table2", "--model", "fpdt", "--seeds=1", "--json").json
    assert row["cached"]
    assert row["scores"]["SPICE"] > 0
    options = ["--corenlp", settings.corenlp, "--java", settings.java, "--json"]
    found = bench("score", row["run"], *options).json
    assert found["intervals"]["SPICE"][0] < found["scores"]["SPICE"]
    assert found["scores"]["SPICE"] == pytest.approx(row["scores"]["SPICE"], rel=1e-12)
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


def test_parsed_captions_are_kept_for_each_set_of_references(settings, cache):
    metric = Spice(settings)
    metric.check()
    assert not cache.exists()
    for candidate, reference in [("a dog", "a cat"), ("a bus", "a cat"), ("a bus", "a car")]:
        metric.per_image([candidate], [[reference]])
    assert sorted(file.read_text() for file in cache.glob("*.mdb")) == ["x", "xx"]

    for file in cache.glob("*.mdb"):
        file.write_text("damaged")
    metric.per_image(["a dog"], [["a cat"]])
    assert sorted(file.read_text() for file in cache.glob("*.mdb")) == ["damaged", "x"]


def test_a_caption_past_the_limit_is_refused_before_java_starts(settings):
    with pytest.raises(UserError, match="up to 128 words, and this one has 129"):
        Spice(settings).per_image(["dog " * 129], [["a dog"]])


def test_a_parser_that_ran_out_of_memory_gives_no_score(settings, tmp_path):
    java = tmp_path / "java"
    warning = "print('WARNING: Parsing of sentence ran out of memory.', file=sys.stderr)"
    java.write_text(f"{java.read_text()}\n{warning}")
    with pytest.raises(BenchError, match="ran out of memory"):
        Spice(settings).per_image(["a dog"], [["a dog"]])


def test_real_scores_with_and_without_the_cache(real, cache):
    """The references have four tuples: dog, grass, brown dog, and dog runs on grass."""
    references = [["a brown dog runs on the grass"]] * 4
    endless = " ".join(["two elephants and three giraffes and"] * 17)  # too long for LMDB's keys
    candidates = ["a brown dog runs on the grass", "a brown dog", "", endless]
    first = Spice(real).per_image(candidates, references)
    assert first == pytest.approx([1, 2 * 2 / (2 + 4), 0, 0])

    (kept,) = cache.glob("*.mdb")
    assert b"a brown dog runs on the grass" in kept.read_bytes()
    assert Spice(real).per_image([*candidates[:3], ""], references) == first


def test_many_copies_of_a_caption_are_cached_first_and_keep_their_places(settings, monkeypatch):
    requests = []
    start = SpiceJar._start

    def recorded(self, arguments, captions):
        requests.append(captions)
        start(self, arguments, captions)

    monkeypatch.setattr(SpiceJar, "_start", recorded)
    candidates = ["a dog", "cat"] * 200 + ["bird"]
    assert Spice(settings).per_image(candidates, [["a dog"]] * 401) == [1, 0] * 200 + [0]
    assert requests[0] == ["a dog", "cat"] * 2
    assert len(requests) == 2

    assert Spice(settings).per_image(["a dog", "a dog"], [["a cat"]] * 2) == [0.5, 0.5]
    assert len(requests) == 3

    # Copies of captions that are cached take no start of their own.
    assert Spice(settings).per_image([*candidates[:-1], "cow"], [["a dog"]] * 401)[:2] == [1, 0]
    assert len(requests) == 4


def test_sgae_trains_on_real_caption_graphs(real, workspace, bench):
    assert "SPICE is off" in bench("spice-graphs", "graphs.jsonl").err
    switch_on(workspace, real)
    assert bench("spice-graphs", "graphs.jsonl").status == 0
    graphs = read_caption_graphs(workspace / "graphs.jsonl")
    assert any(len(fact) == 3 for facts in graphs.values() for fact in facts)

    workspace.joinpath("params.yaml").write_text(
        workspace.joinpath("params.yaml").read_text().replace("spice: {", "spice: null # {")
    )
    trained = bench("train", "sgae", "--set=graphs.captions=graphs.jsonl", "--set=stage=xe")
    assert "graphs come from graphs.jsonl" in trained.out


MAVEN = """
import pathlib, sys
given = dict(argument[2:].split("=") for argument in sys.argv if argument.startswith("-D"))
ending = "-models" if given["artifact"].endswith(":models") else ""
pathlib.Path(given["outputDirectory"], f"stanford-corenlp-3.6.0{ending}.jar").write_text("jar")
"""


def test_set_up_checks_each_jar_that_maven_fetches(bench, settings, tmp_path, monkeypatch):
    (maven := tmp_path / "mvn").write_text(f"#!{sys.executable}\n{MAVEN}")
    maven.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    command = ("setup-spice", tmp_path / "spice", "--java", settings.java)
    assert "SHA-256" in bench(*command).err
    assert not list(tmp_path.glob("spice/**/*.jar"))

    for name, (coordinates, _) in dict(spice.ARTIFACTS).items():
        checksum = hashlib.sha256(b"jar").hexdigest()
        monkeypatch.setitem(spice.ARTIFACTS, name, (coordinates, checksum))
    printed = json.loads(bench(*command).out.partition("\nspice: ")[2])
    assert sorted(os.listdir(printed["corenlp"])) == sorted(JARS)
    maven.unlink()
    assert bench(*command).status == 0


def test_set_up_checks_a_mirrors_archive(bench, settings, tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := tmp_path / "source.zip", "w") as file:
        for name in (*JARS, "other.jar"):
            file.writestr(f"{spice.RELEASE}/{name}", "")
    monkeypatch.setattr(
        download, "_download", lambda _, path: path.write_bytes(archive.read_bytes())
    )
    command = ("setup-spice", tmp_path / "spice", "--java", settings.java, "--mirror", "mirror")
    assert "SHA-256" in bench(*command).err
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    monkeypatch.setattr(spice, "CORENLP", spice.CORENLP._replace(sha256=checksum))
    printed = json.loads(bench(*command).out.partition("\nspice: ")[2])
    assert sorted(os.listdir(printed["corenlp"])) == sorted(JARS)
