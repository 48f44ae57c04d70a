import json
import re
import shutil
from pathlib import Path

import pytest

from bench.config.overrides import parse_assignments
from bench.store.records import OFFICIAL_COLUMNS
from bench.store.revisions import PARTS
from bench.workspace.models import BUILT_IN
from tests.helpers.params import edited_params
from tests.helpers.processes import stored_weights
from tests.helpers.steps import named
from tests.helpers.user_models import MANUAL, MANUALS_FILES, USER_MODEL, USER_RECIPE


def plan(resources, *typed, model="fpdt"):
    return named(resources, model, parse_assignments(typed))


def chain(planned):
    return [*planned.checkpoints.values(), planned.predictions["val"], planned.scores["val"]]


@pytest.mark.parametrize(
    ("typed", "first_changed"),
    [
        ("seed=1", 0),
        ("t=0.5", 0),
        ("xe.lr=0.5", 0),
        ("xe.val_beam=2", 0),
        ("vocabulary.min_count=2", 0),
        ("data.train_images=8", 0),
        ("detector.min_score=0.3", 0),
        ("scst.lr=0.5", 1),
        ("decode.beam=2", 2),
        ("score.max_refs=2", 3),
        ("decode.batch_images=2", 4),
        ("data.train_images=16", 4),
        ("xe.warmup_steps=0", 4),
    ],
)
def test_a_setting_changes_its_own_key_and_all_later_ones(resources, typed, first_changed):
    same = [
        a == b for a, b in zip(chain(plan(resources)), chain(plan(resources, typed)), strict=True)
    ]
    assert same == [True] * first_changed + [False] * (4 - first_changed)


@pytest.mark.parametrize(
    ("name", "first_changed"),
    [("data", 0), ("detector", 0), ("xe", 0), ("scst", 1), ("decode", 2), ("score", 3), ("vit", 4)],
)
def test_so_does_a_revision(resources, monkeypatch, name, first_changed):
    before = chain(plan(resources))
    monkeypatch.setitem(PARTS, name, PARTS[name]._replace(number=99))
    after = chain(plan(type(resources)(resources.workspace)))
    same = [a == b for a, b in zip(before, after, strict=True)]
    assert same == [True] * first_changed + [False] * (4 - first_changed)


def test_keys_follow_the_weights_and_not_their_path(resources, tiny_detector, tmp_path):
    moved = shutil.copytree(tiny_detector, tmp_path / "moved")
    assert plan(resources, f"detector.weights={moved}").id == plan(resources).id
    with (moved / "model.safetensors").open("ab") as file:
        file.write(b" ")
    assert plan(resources, f"detector.weights={moved}").id != plan(resources).id


def test_one_model_under_two_spellings_is_one_run(resources):
    assert plan(resources, "fusion=false").id == plan(resources, "t=1").id != plan(resources).id


@pytest.mark.long
def test_train_evaluate_caption_and_runs_agree(workspace, bench):
    trained = bench("train", "fpdt", "--json").json
    run, scores = trained["run"], trained["scores"]
    assert {split: tuple(values) for split, values in scores.items()} == dict.fromkeys(
        ["val", "test"], OFFICIAL_COLUMNS
    )
    assert min(values["CIDEr"] for values in scores.values()) > 0
    again = bench("train", "fpdt", "--json")
    assert (again.json, again.err) == (trained, "")
    evaluated = {"scores": scores["test"], "signature": trained["signatures"]["test"], "notes": []}
    assert bench("evaluate", run[:6], "--json").json == evaluated
    (listed,) = bench("runs", "--json").json
    assert (listed["run"], listed["scores"], listed["outdated"]) == (run, scores, False)

    record = json.loads((workspace / ".store/runs" / run / "run.json").read_text())
    stored = workspace / ".store/predictions" / record["predictions"]["test"] / "predictions.json"
    (references,) = workspace.glob(".store/local/demo/*/dataset_demo.json")
    rescored = bench("score", stored, "--refs", references, "--max-refs", 5, "--json").json
    assert rescored["scores"] == pytest.approx(scores["test"])

    captions = json.loads(stored.read_text())["captions"]
    photos = [references.with_name(f"{image}.png") for image in captions]
    assert bench("caption", run, *photos, "--json").json == [
        {"image": str(photo), "caption": captions[photo.stem], "notes": []} for photo in photos
    ]
    assert bench("caption", run, references).status == 2
    assert "fixed by training" in bench("evaluate", run, "--set", "t=0.1").err


@pytest.mark.long
def test_training_never_reads_the_test_split(workspace, bench):
    """Other test captions and images leave the weights as they were."""
    (source,) = workspace.glob(".store/local/demo/*/")
    folder = shutil.copytree(source, workspace / "other")
    content = json.loads((folder / "dataset_demo.json").read_text())
    for image in content["images"]:
        if image["split"] == "test":
            image["sentences"] = []
    (folder / "dataset_demo.json").write_text(json.dumps(content))
    bench("train", "fpdt")
    before = stored_weights(workspace)
    found = bench("train", "fpdt", "--set", "data.path=other", "--json").json
    after = stored_weights(workspace)
    assert list(found["scores"]) == ["val"]
    assert (len(after), set(after.values())) == (4, set(before.values()))


@pytest.mark.long
def test_ensembles(workspace, bench):
    def train(*typed):
        options = [part for value in ("stage=xe", *typed) for part in ("--set", value)]
        return bench("train", "cptr" if typed == () else "fpdt", *options, "--json").json["run"]

    fpdt, cptr, other = train("seed=1"), train(), train("vocabulary.min_count=9")
    both = bench("evaluate", fpdt, cptr, "--split", "val", "--set", "decode.beam=2")
    assert "beam:2|eos:xe|ensemble:2" in both.out
    assert bench("evaluate", cptr, fpdt, "--split", "val", "--set", "decode.beam=2") == both
    assert "different vocabularies" in bench("evaluate", fpdt, other).err
    assert "same weights" in bench("evaluate", fpdt, fpdt).err


@pytest.mark.long
def test_cptr_trains_its_encoder_end_to_end(workspace, bench):
    from safetensors import safe_open

    from bench.config.settings import VitSettings
    from bench.features.vit import Vit

    typed = ["pretrain=vit21k", "vit.frozen=false", "resolution=32", "data.train_images=4"]
    typed += ["xe.epochs=1", "xe.lr=1e-4", "xe.batch_captions=20", "stage=xe"]
    run = bench("train", "cptr", *(f"--set={value}" for value in typed), "--json").json["run"]
    (weights,) = workspace.glob(".store/checkpoints/*/weights.safetensors")
    trained = safe_open(weights, "pt").get_tensor("encoder.vit.patch_embed.proj.weight")
    start = Vit(VitSettings(pretrain="vit21k", resolution=32)).build().vit.patch_embed.proj.weight
    assert (trained - start).abs().max().item() == pytest.approx(5e-5, rel=0.01)  # at its own rate
    photo = next(workspace.glob(".store/local/demo/*/*.png"))
    assert len(bench("caption", run, photo, "--json").json) == 1
    weights.unlink()


def test_a_run_of_an_older_revision_is_marked_and_still_decodes(workspace, bench, monkeypatch):
    run = bench("train", "transformer", "--json").json["run"]
    monkeypatch.setitem(PARTS, "scst", PARTS["scst"]._replace(number=99))
    assert "older revision" in bench("runs").out
    outcome = bench("evaluate", run, "--set", "decode.beam=2", "--json")
    assert tuple(outcome.json["scores"]) == OFFICIAL_COLUMNS
    assert "older revision" in outcome.err


@pytest.mark.long
def test_the_manuals_page_on_adding_a_model_works_in_a_fresh_workspace(
    bench, tmp_path, monkeypatch
):
    """With the shipped profile and real weights. Only the number of images is lowered."""
    monkeypatch.chdir(tmp_path)
    first, *commands = re.findall(r"(?m)^    bench (.*)", MANUAL)
    assert bench(*first.split()).status == 0
    monkeypatch.chdir(first.split()[-1])
    with edited_params() as params:
        params["profiles"]["demo"]["data"]["demo_images"] = [8, 2, 2]
    for name, text in MANUALS_FILES:
        Path(name).write_text(text)
    outcomes = [bench(*command.split()) for command in commands]
    assert [outcome.status for outcome in outcomes] == [0] * len(commands), outcomes
    listed = bench("runs", "--json").json
    assert {run["model"] for run in listed} == {"direct", "glance"}
    assert all(run["scores"] for run in listed)


@pytest.mark.long
def test_the_manuals_model_trains_and_is_keyed_by_its_syntax_tree(workspace, bench):
    code = f"from .helper import SIZE\n{USER_MODEL}"
    files = {"direct.py": code, "direct.yaml": USER_RECIPE, "helper.py": "SIZE = 8"}
    for name, text in files.items():
        (workspace / "models" / name).write_text(text)
    assert {m["name"]: m["inputs"] for m in bench("models", "--json").json}["direct"] == ["grid"]
    run = bench("train", "direct", "--json").json["run"]
    (workspace / "models/direct.py").write_text(f'"""Mine."""\n# A comment.\n\n{code}')
    assert bench("train", "direct", "--json").json["run"] == run
    assert not bench("runs", "--json").json[0]["outdated"]
    (workspace / "models/helper.py").write_text("SIZE = 16")
    assert bench("runs", "--json").json[0]["outdated"]


def test_a_built_in_name_cannot_be_taken(workspace, bench):
    for name in ("cptr.py", "cptr.yaml"):
        shutil.copy(BUILT_IN / name, workspace / "models")
    assert bench("runs").status == 0
    (workspace / "models/cptr.py").write_text(USER_MODEL)
    assert "name of a built-in model" in bench("runs").err


def test_model_sizes_follow_from_the_papers(bench):
    def linear(inputs, outputs):
        return (inputs + 1) * outputs

    def layer(d, *sources):
        attention = sum(2 * linear(d, d) + 2 * linear(source, d) + 2 * d for source in sources)
        return attention + linear(d, 4 * d) + linear(4 * d, d) + 2 * d

    vit = linear(768, 768) + (1 + 577 + 2) * 768 + 12 * layer(768, 768)
    cptr = vit + 4 * layer(768, 768, 768) + 9488 * 768 + linear(768, 9488)
    encoder = linear(2048, 512) + 2 * 512 + 3 * (layer(512, 512) + 2 * 40 * 512)
    fpdt = encoder + 3 * layer(512, 512, 1024) + 10201 * 512 + linear(512, 10201)
    sizes = {model["name"]: model["parameters"] for model in bench("models", "--json").json}
    assert (sizes["cptr"], sizes["fpdt"]) == (cptr, fpdt)
