"""`bench import-run`, on checkpoints as their toolkits write them."""

import argparse
import json
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup
from safetensors.torch import load_file

from bench.authors.files import read_weights
from bench.experiment.table import StudyResult
from bench.reporting.caveats import caveat_texts


@pytest.fixture
def saved(real_data, tmp_path):
    """Returns a writable copy of one of the saved checkpoints."""

    def copy(name):
        source = real_data / "parity/saved" / name
        folder = shutil.copytree(source, tmp_path / name, copy_function=shutil.copyfile)
        folder.chmod(0o755)
        return folder

    return copy


def on_its_data(folder):
    values = {"data.path": "dataset.json", "data.images": "images", "imported.regions": "features"}
    return [f"--set={name}={folder / file}" for name, file in values.items()] + [
        "--set=decode.beam=3"
    ]


def rewrite(file, change):
    weights = torch.load(file, weights_only=True)
    change(weights)
    torch.save(weights, file)


@pytest.mark.parametrize("name", ["updown", "aoanet", "transformer", "m2"])
def test_it_gives_the_originals_captions(workspace, bench, saved, name):
    folder = saved(name)
    # M2's captions were made one image at a time, so with no padding.
    heads = ["--set=heads=2", "--set=padded_regions=0"] * (name == "m2")
    run = bench("import-run", folder, *heads, "--json").json["run"]
    assert bench("import-run", folder, *heads, "--json").json["run"] == run
    found = bench("evaluate", run, *on_its_data(folder), "--json")
    assert found.json["scores"]["ROUGE-L"] == pytest.approx(100)


def test_really_trained_weights_give_their_published_caption(workspace, bench, real_data):
    run = bench("import-run", real_data / "trained_updown", "--json").json["run"]
    images = [{"filename": "391895.jpg", "split": "test", "sentences": [{"raw": "a man"}]}]
    (workspace / "one.json").write_text(json.dumps({"images": images}))
    values = ["data.path=one.json", "data.without_images=true", "decode.beam=2"]
    values.append(f"imported.regions={real_data / 'formats/bottom_up/cocobu_att'}")
    out = bench("evaluate", run, *(f"--set={value}" for value in values)).out
    assert "weights:authors" in out

    published = json.loads((real_data / "trained_updown/test_captions_beam2.json").read_text())
    with open(out.rpartition("Captions: ")[2].strip()) as file:
        assert json.load(file)["captions"] == {"391895": published[0]["caption"]}


@pytest.mark.parametrize("name", ["xtransformer", "ort", "att2in", "att2in2"])
def test_the_other_toolkits_layouts(workspace, bench, saved, real_data, name):
    """The fixtures of parity, saved as X-Transformer or an older fork of Luo's would save them."""
    folder = saved("updown")
    tensors = load_file(real_data / f"parity/{name}.safetensors")
    state = {k.removeprefix("state/"): v for k, v in tensors.items() if k.startswith("state/")}
    with (folder / "infos_updown-best.pkl").open("rb") as file:
        words = ["", *pickle.load(file)["vocab"].values()]
    (folder / "model-best.pth").unlink()
    if name == "xtransformer":
        (folder / "infos_updown-best.pkl").unlink()
        (folder / "snapshot").mkdir()
        state = {f"module.{key}": value for key, value in state.items()}
        torch.save(state, folder / "snapshot/caption_model_60.pth")
        (folder / "coco_vocabulary.txt").write_text("\r\n".join(words[1:]))
        (folder / "config.yml").write_text("MODEL: {SEQ_LEN: 10, BILINEAR: {ELU_ALPHA: 1.3}}")
    else:
        torch.save(state, folder / "model.pth", _use_new_zipfile_serialization=False)
        torch.save({"state": {}}, folder / "optimizer-best.pth")

    images = []
    for part in ("own", "boxes"):
        (folder / part).mkdir()
    for place, count in enumerate([5, 3]):
        np.save(folder / f"own/{place + 1}.npy", tensors["input/features"][place, :count].numpy())
        if name == "ort":
            np.save(
                folder / f"boxes/{place + 1}.npy", tensors["input/boxes"][place, :count].numpy()
            )
        beam = tensors["output/beam3"][place].tolist()
        sentences = [{"raw": " ".join(words[word] for word in beam if word > 0)}]
        images.append({"filename": f"{place + 1}.png", "split": "test", "sentences": sentences})
    (folder / "dataset.json").write_text(json.dumps({"images": images}))

    values = [value.replace("/features", "/own") for value in on_its_data(folder)]
    values += [f"--set=imported.boxes={folder / 'boxes'}"] * (name == "ort")
    run = bench("import-run", folder, *values, "--json").json["run"]
    assert bench("evaluate", run, "--json").json["scores"]["ROUGE-L"] == pytest.approx(100)


def test_compare_ensembles_and_a_studys_rows_take_it(workspace, bench, saved):
    folder = saved("updown")
    first, second = (
        bench("import-run", each, "--json").json["run"] for each in (folder, saved("aoanet"))
    )
    assert "imported.regions" in bench("evaluate", first).err
    assert "cannot caption new photos" in bench("caption", first, folder / "images/1.png").err
    assert "bench evaluate" in bench("compare", first, second).err
    for run in (first, second):
        bench("evaluate", run, *on_its_data(folder))
    assert bench("compare", first, second, "--json").json["ROUGE-L"]["difference"] > 10
    assert "ensemble:2" in bench("evaluate", first, second, *on_its_data(folder)).out
    assert "authors' weights from model-best.pth, on" in bench("runs").out
    bench("evaluate", first, *on_its_data(folder)[:3], "--set=decode.beam=1")
    assert "evaluated in several ways" in bench("compare", first, second).err

    # The demo's images, with features of the width that these weights read.
    (workspace / "theirs").mkdir()
    for place, image in enumerate(sorted(workspace.glob(".store/local/demo/*/*.png"))):
        np.save(
            workspace / f"theirs/{image.stem}.npy", np.random.default_rng(place).random((3, 12))
        )
    rows = ["{label: Ours, model: fpdt, set: {stage: xe}}"]
    rows.append(f"{{label: Up-Down, run: '{first}', set: {{imported.regions: theirs}}}}")
    rows.append(f"{{label: Both, run: ['{first}', '{second}'], set: {{imported.regions: theirs}}}}")
    study = f"title: T\nrows: [{', '.join(rows)}]\nclaims: [{{text: Mine, row: Ours}}]"
    (workspace / "ablations/mine.yaml").write_text(study)
    assert bench("ablate", "mine", "--dry-run").status == 0
    assert all("CIDEr" in row["scores"] for row in bench("ablate", "mine", "--json").json)

    (path,) = workspace.glob("reports/sweeps/*/result.json")
    result = StudyResult.load(path)
    assert any("trained elsewhere" in caveat for caveat in caveat_texts(result.verdicts[0], result))
    page = BeautifulSoup(path.with_name("index.html").read_text(), "html.parser")
    assert "Up-Down (authors' weights)" in page.table.text
    assert "authors' weights" in next(path.parent.glob("*.csv")).read_text()
    assert "bench import-run" in (path.parent / f"runs/{result.rows[1].runs[0]}.html").read_text()
    assert "is used by" in bench("runs", "--remove", first).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("core.lang_lstm.bias_hh"), "lacks the tensor core.lang_lstm.bias_hh"),
        (lambda w: w.pop("core.lang_lstm.weight_ih"), "lacks the tensor core.lang_lstm.weight_ih"),
        (lambda w: w.update({"fc_embed.0.bias": torch.zeros(7)}), "fc_embed.0.bias [7] must give"),
        (lambda w: w.update({"core.att_lstm.weight_hh": torch.zeros(3)}), "weight_hh [3]"),
        (lambda w: w.update({"logit.bias": torch.zeros(21)}), "logit.bias [21] must give [20]"),
        (lambda w: w.update({"att_embed.4.bias": torch.zeros(1)}), "also has att_embed.4.bias"),
        (lambda w: w["ctx2att.weight"].fill_(torch.nan), "ctx2att.weight holds NaN"),
        (lambda w: w.clear(), "the weights of none of"),
    ],
)
def test_a_wrong_tensor_is_named(workspace, bench, saved, change, message):
    folder = saved("updown")
    rewrite(folder / "model-best.pth", change)
    outcome = bench("import-run", folder)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert bench("runs", "--json").json == []


def test_what_the_files_lack_or_contradict_is_said(workspace, bench, saved):
    assert "--set heads=N" in bench("import-run", saved("m2")).err
    folder = saved("transformer")
    assert "have heads=2, not 4" in bench("import-run", folder, "--set=heads=4").err
    assert "fixed by training" in bench("import-run", folder, "--set=xe.lr=1").err

    infos = folder / "infos_transformer-best.pkl"
    content = pickle.loads(infos.read_bytes())
    content["opt"].norm_att_feat = 1
    infos.write_bytes(pickle.dumps(content, protocol=0))
    assert "norm_att_feat=1" in bench("import-run", folder).err
    infos.write_bytes(b"\x80\x04broken")
    assert "no readable pickle" in bench("import-run", folder).err
    infos.unlink()
    assert "--vocabulary" in bench("import-run", folder).err

    (workspace / "talk.json").write_text(json.dumps({"ix_to_word": content["vocab"]}))
    assert bench("import-run", folder, "--vocabulary=talk.json", "--set=heads=2").status == 0
    shutil.copy(folder / "model-best.pth", folder / "other-best.pth")
    assert "several weights" in bench("import-run", folder).err


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_no_code_in_the_files_is_run(workspace, bench, saved):
    folder = saved("updown")
    infos = folder / "infos_updown-best.pkl"
    infos.write_bytes(pickle.dumps(pickle.loads(infos.read_bytes()) | {"more": MakesAFolder()}))
    assert bench("import-run", folder).status == 0
    rewrite(folder / "model-best.pth", lambda weights: weights.update(more=MakesAFolder()))
    assert "more than weights" in bench("import-run", folder).err
    assert not (workspace / "made").exists()


def settings_of(bench, run):
    return bench("runs", run, "--json").json[0]["settings"]["model"]


def test_m2_is_padded_as_its_authors_pad_it_and_an_older_import_is_refused(workspace, bench, saved):
    folder = saved("m2")
    run = bench("import-run", folder, "--set=heads=2", "--json").json["run"]
    assert settings_of(bench, run)["padded_regions"] == 50
    assert bench("evaluate", run, *on_its_data(folder)).status == 0

    path = workspace / f".store/runs/{run}/run.json"
    record = json.loads(path.read_text())
    del record["settings"]["model"]["padded_regions"]
    path.write_text(json.dumps(record))
    assert "Repeat `bench import-run`" in bench("evaluate", run, *on_its_data(folder)).err


@pytest.mark.parametrize("skips", [0, 1])
def test_ort_follows_its_legacy_extra_skip(workspace, bench, saved, real_data, skips):
    folder = saved("updown")
    tensors = load_file(real_data / "parity/ort.safetensors")
    state = {k.removeprefix("state/"): v for k, v in tensors.items() if k.startswith("state/")}
    torch.save(state, folder / "model-best.pth")
    infos = folder / "infos_updown-best.pkl"
    options = {"opt": argparse.Namespace(legacy_extra_skip=skips, use_box=1)}
    infos.write_bytes(pickle.dumps(pickle.loads(infos.read_bytes()) | options))
    run = bench("import-run", folder, "--json").json["run"]
    assert settings_of(bench, run)["extra_skip"] is bool(skips)


def test_an_m2_as_its_scripts_build_it_needs_no_heads(workspace, bench, saved):
    folder = saved("m2")
    (file,) = folder.glob("*.pth")
    state = dict(read_weights(file))
    narrow = state["encoder.fc.weight"].shape[0]
    for name, tensor in state.items():
        is_input = name == "encoder.fc.weight"
        shape = [512 * n // narrow if n % narrow == 0 else n for n in tensor.shape]
        state[name] = torch.zeros([512, tensor.shape[1]] if is_input else shape, dtype=tensor.dtype)
    torch.save({"state_dict": state}, file)
    run = bench("import-run", folder, "--json").json["run"]
    assert settings_of(bench, run)["heads"] == 8
