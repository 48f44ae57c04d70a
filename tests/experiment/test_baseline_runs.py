"""The baselines and their extra inputs, through the ordinary commands."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from bench.config.settings import AttributeSettings
from bench.data.graphs import parse
from bench.features.attributes import attribute_words, train_predictor
from bench.features.caption_graphs import nodes
from bench.features.inputs import InputReader, collate
from bench.runs.evaluation import evaluate_split
from bench.store.records import Checkpoint, document_path, load_predictions, weights_path
from tests.helpers import steps, tiny
from tests.helpers.steps import departures_of, inputs_of

BASELINES = sorted(set(tiny.MODELS.entries) - {"cptr", "fpdt", "transformer", "clipcap"})


def plan(resources, model, **typed):
    short = {"xe.epochs": 1, "stage": "xe"}
    return steps.named(
        resources, model, short | {k.replace("__", "."): v for k, v in typed.items()}
    )


def train(resources, run):
    return steps.trained(run, resources).run


def demo_file(workspace):
    return next(workspace.glob(".store/local/demo/*/dataset_demo.json"))


@pytest.mark.long
@pytest.mark.parametrize("model", BASELINES)
def test_trains_with_xe_and_scst_and_decodes_in_an_ensemble(resources, model):
    runs = [train(resources, plan(resources, model, stage="scst", seed=seed)) for seed in (0, 1)]
    xe, scst = (
        load_file(
            resources.store.folder("checkpoints", runs[0].checkpoints[p]) / "weights.safetensors"
        )
        for p in ("xe", "scst")
    )
    assert any((xe[name] != scst[name]).any() for name in xe)
    decode = runs[0].settings.decode.model_copy(update={"beam": 2})
    settings = runs[0].settings.model_copy(update={"decode": decode})
    found = load_predictions(resources.store, evaluate_split(runs, "test", settings, resources).key)
    end = "unrewarded" if runs[0].model == "m2" else "rewarded"
    assert (len(found.captions), found.decoding) == (6, f"beam:2|eos:{end}|ensemble:2")


@pytest.mark.parametrize("model", ["rfnet", "eta", "sgae"])
def test_new_photos_get_the_inputs_that_the_datasets_did(resources, workspace, model):
    run = train(resources, plan(resources, model))
    trained = steps.trained(run, resources)
    dataset = resources.dataset(run.settings.data)
    rows = dataset.rows("test")
    (stored,) = trained.sources.reader(dataset, rows).batches([rows], torch.device("cpu"))
    (fresh,) = trained.sources.from_photos([dataset.photos[r] for r in rows], torch.device("cpu"))
    torch.testing.assert_close(fresh, stored, atol=0.01, rtol=0.01)


def test_sgaes_first_two_phases_are_not_validated_and_cannot_be_the_stage(resources, bench):
    run = train(resources, plan(resources, "sgae"))
    histories = {
        name: Checkpoint.load(document_path(resources.store, "checkpoints", key)).history
        for name, key in run.checkpoints.items()
    }
    validated = {name: "val_cider" in history[0] for name, history in histories.items()}
    assert validated == {"sentences": False, "dictionary": False, "xe": True}
    assert "captions no images" in bench("train", "sgae", "--set", "stage=dictionary").err


def test_the_word_predictor_finds_which_instance_shows_a_word():
    rng, words = np.random.default_rng(0), ["cat", "dog", "kite"]
    shown = rng.random((400, 3)) < 0.3
    images = rng.standard_normal((400, 6, 8), np.float32) / 4
    for image, word in zip(*shown.nonzero(), strict=True):
        images[image, rng.integers(6), word] += 3
    references = [["a photo with the " + " ".join(np.compress(row, words))] for row in shown]
    assert attribute_words(references, 9)[0] == "photo"
    assert set(attribute_words(references, 9)) == {"photo", *words}
    settings = AttributeSettings(lr=0.1, epochs=20)
    reader = InputReader({"grid": images.__getitem__})
    predictor, _ = train_predictor(settings, reader, range(300), references[:300], words)

    def probabilities(bags):
        return 1 - predictor.log_absent(collate([{"": bag} for bag in bags])[""]).exp()

    assert ((probabilities(images[300:]) > 0.5).numpy() == shown[300:]).mean() > 0.98
    bag = images[300 + shown[300:, 0].argmax()]
    singly = probabilities(bag[:, None])
    assert singly[:, 0].argmax() == bag[:, 0].argmax()
    torch.testing.assert_close(probabilities([bag])[0], 1 - (1 - singly).prod(0))


@pytest.mark.parametrize("model", ["lstm_a", "sgae"])
def test_attributes_and_graphs_learn_from_the_runs_training_captions_alone(
    resources, workspace, model
):
    first = plan(resources, model, data__train_images=8)
    inputs = inputs_of(first, resources)
    used = {inputs.dataset.manifest.images[row].id for row in inputs.train_rows}
    folder = shutil.copytree(demo_file(workspace).parent, workspace / "other")
    content = json.loads(demo_file(workspace).read_text())
    for image in content["images"]:
        if image["filename"].removesuffix(".png") not in used:
            image["sentences"] = [{"raw": "A zebra beside a red zebra."}] * 5
    (folder / "dataset_demo.json").write_text(json.dumps(content))
    second = plan(resources, model, data__train_images=8, data__path="other")
    weights = [
        weights_path(resources.store, train(resources, p).checkpoint) for p in (first, second)
    ]
    assert weights[0] != weights[1]
    assert weights[0].read_bytes() == weights[1].read_bytes()
    assert (
        inputs.sources.identities()
        != inputs_of(plan(resources, model), resources).sources.identities()
    )


def test_a_training_images_attributes_do_not_give_its_own_captions_away(resources, workspace):
    folder = shutil.copytree(demo_file(workspace).parent, workspace / "other")
    content = json.loads(demo_file(workspace).read_text())
    content["images"][0]["sentences"] = [{"raw": "A zebra."}] * 5
    (folder / "dataset_demo.json").write_text(json.dumps(content))
    run = plan(resources, "lstm_a", data__path="other", attributes__epochs=30, attributes__lr=0.1)
    planned = inputs_of(run, resources)
    dataset, source = planned.dataset, planned.sources.stored["attributes"]
    read = source.reader(dataset, planned.train_rows)
    words = attribute_words(dataset.references(planned.train_rows), 1000)
    (row,) = (r for r, image in enumerate(dataset.manifest.images) if image.id == "train-00000")
    (by_all,) = source._predict([source.instances.reader(dataset, [row])(row)], [None])
    assert read(row)[0, words.index("zebra")] < 0.001 < 0.05 < by_all[0, words.index("zebra")]


def test_another_dataset_is_read_with_the_runs_own_predictor(resources, bench, workspace):
    run = train(resources, plan(resources, "lstm_a"))
    outcome = bench("evaluate", run.id, "--set", "data.demo_images=[3,2,2]")
    assert (outcome.status, "Training the predictor" in outcome.err) == (0, False)
    (predictor,) = workspace.glob(".store/features/*/attributes.json")
    shutil.rmtree(predictor.parent)
    outcome = bench("caption", run.id, demo_file(workspace).with_name("val-00000.png"))
    assert (outcome.status, "attribute predictor" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("caption", "facts"),
    [
        ("a black dog runs on the grass", "dog; dog black; grass; dog runs_on grass"),
        ("two young girls are smiling", "girls; girls two; girls young; girls smiling"),
        ("a man kicks a ball and a boy", "man; ball; man kicks ball; boy"),
        ("a smiling girl on a swing", "girl; girl smiling; swing; girl on swing"),
        ("there is one red cross to the left", "cross; cross one; cross red; left; cross to left"),
        ("on the left", "left"),
        ("it is", ""),
    ],
)
def test_the_light_parser(caption, facts):
    expected = [tuple(w.replace("_", " ") for w in f.split()) for f in facts.split(";") if f]
    assert parse(caption) == expected


def test_facts_become_nodes_that_point_at_their_objects():
    facts = [("dog", "on", "grass"), ("dog", "black"), ("dog",)]
    numbers = {"dog": 1, "grass": 2, "on": 3}
    assert nodes(facts, numbers) == [[1, 0, 0], [2, 0, 0], [3, 1, 2], [0, 1, 0]]


def test_supplied_caption_graphs_replace_the_parser_and_are_needed_only_in_training(
    resources, workspace, bench
):
    images = json.loads(demo_file(workspace).read_text())["images"]
    captions = [sentence["raw"] for image in images for sentence in image["sentences"]]
    lines = [
        json.dumps({"caption": text, "test_tuples": [{"tuple": ["Shape", text.split()[-1]]}]})
        for text in captions
    ]
    (workspace / "few.jsonl").write_text("\n".join(lines[:2]))
    assert "has no graph for" in bench("features", "sgae", "--set", "graphs.captions=few.jsonl").err

    (workspace / "graphs.jsonl").write_text("\n".join(lines))
    planned = plan(resources, "sgae", graphs__captions="graphs.jsonl")
    inputs = inputs_of(planned, resources)
    source = inputs.sources.per_caption["caption_graphs"]
    read, labels = source.by_caption(), [None, *source.labels]
    for image, texts in enumerate(inputs.dataset.references(inputs.train_rows)):
        found = [[labels[label] for label in graph[:, 0]] for graph in read(image)]
        assert found == [["shape", f"{text.split()[-1]}."] for text in texts]
    run = train(resources, planned)
    assert "The captions' graphs come from graphs.jsonl." in departures_of(run)
    assert not any("parser" in departure for departure in departures_of(run))
    (workspace / "graphs.jsonl").unlink()
    assert bench("evaluate", run.id).status == 0


def relations_of(workspace, rows):
    return {file.stem: rows for file in demo_file(workspace).parent.glob("*.png")}


@pytest.mark.parametrize("model", ["gcn_lstm", "sgae"])
def test_a_supplied_semantic_graph_joins_the_model(resources, workspace, bench, model):
    (workspace / "r.json").write_text(json.dumps(relations_of(workspace, [[0, 19, 1]])))
    planned = plan(resources, model, graphs__images="r.json")
    assert planned.id != plan(resources, model).id
    run = train(resources, planned)
    trained = steps.trained(run, resources)
    assert trained.checkpoint.widths["relations"] == 20
    assert "The images' semantic graphs come from r.json." in departures_of(run)
    assert bench("evaluate", run.id).status == 0
    assert "keeps the inputs" in bench("evaluate", run.id, "--set", "graphs.images=null").err
    photo = demo_file(workspace).with_name("val-00000.png")
    assert "a new photo does not have" in bench("caption", run.id, photo).err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda every: every([[0, 20, 1]]), "not below graphs.predicates"),
        (lambda every: every([[0, 1, 40]]), "relates region 40"),
        (lambda every: every([[0, "on", 1]]), "three whole numbers"),
        (lambda every: every([[0, -1, 1]]), "three whole numbers"),
        (lambda every: every([[0, 1, 1]] * 10_001), "limit of 10,000"),
        (lambda every: {"val-00000": []}, "lacks 27 images"),
        (lambda every: {"val-00000": [], "val-00000.png": []}, "twice"),
        (lambda every: [{"image_id": 1}], "needs `image_id` and a list of `relations`"),
    ],
)
def test_a_wrong_semantic_graph_is_refused(workspace, bench, content, message):
    graphs = content(lambda rows: relations_of(workspace, rows))
    (workspace / "r.json").write_text(json.dumps(graphs))
    outcome = bench("train", "gcn_lstm", "--set", "graphs.images=r.json")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (workspace / ".store/checkpoints").exists()


@pytest.mark.parametrize(
    ("networks", "message"),
    [("[[resnet19, 64]]", "resnet19"), ("[]", "at least 1"), ("[[resnet18.a1_in1k, 8]]", "32")],
)
def test_wrong_cnns_are_refused(workspace, bench, networks, message):
    outcome = bench("train", "rfnet", "--set", f"cnns.networks={networks}")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
