"""The attention and fusion maps, from the model to the pixels of the page."""

import base64
import io
import json

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup
from PIL import Image

from bench.experiment.execute.figures import Inspection
from bench.experiment.table import StudyResult
from bench.reporting.pages import render_photos
from tests.helpers import steps

OBJECT = np.zeros((6, 6), bool)
OBJECT[1:3, 4:6] = True  # right of the middle and above it, so that no flip or transpose keeps it


def pixels(image):
    """A tile's shade as [rows, columns], by its green, which rises with the weight."""
    data = base64.b64decode(image["src"].partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)))[..., 1].astype(float)


@pytest.mark.long
def test_attention_lands_on_the_patches_of_an_off_centre_object(resources, tmp_path):
    """With Google's ViT, whose tokens were cached, and a wide photo that has to be squeezed."""
    typed = {"pretrain": "vit21k", "resolution": 96, "data.demo_images": [2, 1, 1], "stage": "xe"}
    run = steps.named(resources, "cptr", typed | {"xe.epochs": 1})
    trained = steps.trained(run, resources)
    photos = {name: Image.new("RGB", (384, 192), name) for name in ("red", "white")}
    photos["object"] = photos["white"].copy()
    photos["object"].paste("red", (256, 32, 384, 96))
    for name, photo in photos.items():
        photo.save(tmp_path / f"{name}.png")

    # Every word of this decoder looks for what tells a red picture from a white one.
    files = [tmp_path / "red.png", tmp_path / "white.png"]
    (inputs,) = trained.sources.from_photos(files, torch.device("cpu"))
    red, white = inputs["patches"].values.mean(1)
    attention = trained.model.decoder.last_attention
    attention.key_value.weight.data[:] = (red - white) / (red - white).norm()
    attention.query.weight.data.zero_()
    attention.query.bias.data.fill_(0.1)
    trained.model.decoder.predict.bias.data[5] = 100

    figures = list(Inspection(trained).of_photos([tmp_path / "object.png"]))
    page = BeautifulSoup(
        render_photos(resources.workspace, run, figures).read_text(), "html.parser"
    )
    words = [pixels(image) for image in page.select(".words img")]
    assert len(words) == len(figures[0].caption.split()) > 0
    assert all(word[OBJECT].min() > word[~OBJECT].max() for word in words)

    assert OBJECT.flat[figures[0].patch]
    assert [row.text for row in page.select(".heads th[scope=row]")] == [
        "layer 1",
        "layer 6",
        "layer 12",
    ]
    left, top = (
        float(part.split()[1][:-1]) for part in page.select_one(".heads i")["style"].split(";")
    )
    assert OBJECT[int(top * 6 / 100), int(left * 6 / 100)]
    heads = np.array([pixels(image) for image in page.select(".heads img")]).reshape(3, 12, 6, 6)
    for layer in heads.mean(1)[:2]:
        assert layer[OBJECT].mean() > 1.5 * layer[~OBJECT].mean()
    (chosen,) = Inspection(trained, (0.99, 0.2)).of_photos([tmp_path / "object.png"])
    assert chosen.patch == 1 * 6 + 5


def test_the_drawn_weights_are_those_that_the_layers_use():
    from tests.helpers import tiny

    model, names = tiny.build("cptr")
    inputs, captions = tiny.inputs(names, 1), torch.tensor([[[4, 5, 2]]])
    attention, block, seen = model.decoder.last_attention, model.encoder.vit.blocks[0].attn, {}
    attention.register_forward_hook(lambda _, arguments, out: seen.update(words=(arguments, out)))
    block.fused_attn = False
    block.attn_drop.register_forward_hook(lambda _, arguments, out: seen.update(vit=out))
    maps = model.attention_maps(inputs, captions)
    (x, packing, source), _ = seen["words"]
    one_hot = source._replace(values=torch.eye(4, 8).expand_as(source.values))
    attention.output = torch.nn.Identity()
    torch.testing.assert_close(maps, attention(x, packing, one_hot).view(3, 4, 8).mean(1)[:, :4])
    (found,) = model.encoder.self_attention(inputs["pixels"].values, 2).values()
    torch.testing.assert_close(found, seen["vit"][0, :, 3, 1:])


@pytest.mark.long
def test_the_fusion_figure_agrees_with_the_fused_share(workspace, bench, resources):
    bench("ablate", "fpdt_threshold", "--model=fpdt", "--set=xe.epochs=1")
    (path,) = workspace.glob("reports/sweeps/*/result.json")
    result = StudyResult.load(path)
    (row,) = (row for row in result.rows if row.settings == {"t": 0.8})
    run = steps.named(resources, "fpdt", {"t": 0.8, "stage": "xe", "xe.epochs": 1})
    dataset = resources.dataset(run.settings.data)
    every = list(Inspection(steps.trained(run, resources)).of_rows(dataset, dataset.rows("val")))
    shares = [[np.mean(np.array(f.partners) >= 0) for f in each.fusion] for each in every]
    assert 100 * np.mean(shares, 0)[3] == pytest.approx(row.diagnostics["fused cells (%)"])
    assert all(own == sorted(own, reverse=True) for own in shares)

    page = BeautifulSoup(path.with_name("index.html").read_text(), "html.parser")
    drawn = [len(svg.select(".cell")) for svg in page.select(".fusion svg")]
    assert drawn == [round(49 * share) for own in shares[:2] for share in own]
    titles = {image["alt"] for image in page.select(".plots img")}
    assert titles >= {"CIDEr by t", "fused cells (%) by t", "tokens by t", "CIDEr against cost"}


@pytest.mark.long
def test_caption_draws_any_photo_or_says_why_not(workspace, bench):
    photo = next(workspace.glob(".store/local/demo/*/val-00001.png"))
    runs = {m: bench("train", m, "--set=stage=xe", "--json").json["run"] for m in ("fpdt", "lstm")}
    outcome = bench("caption", runs["fpdt"], photo, "--attention", "--json")
    assert outcome.json == bench("caption", runs["fpdt"], photo, "--json").json
    assert 'class="tiles fusion"' in (workspace / outcome.err.split()[-1]).read_text()
    assert "no maps to draw" in bench("caption", runs["lstm"], photo, "--attention").err
    assert (
        "from 0 to 1" in bench("caption", runs["fpdt"], photo, "--attention", "--patch", 2, 0).err
    )


@pytest.mark.long
def test_examples_include_the_widest_disagreement_and_one_setting_hides_the_data(workspace, bench):
    def shown():
        files = [f for f in workspace.glob("reports/**/*.*") if f.suffix not in (".json", ".jpg")]
        return "".join(file.read_text() for file in files)

    sweep = ["ablate", "fpdt_threshold", "--model=fpdt", "--set=data.demo_images=[16,12,1]"]
    sweep += ["--set=xe.epochs=1", "--grid=xe.lr=0.02,0.05"]
    bench(*sweep)
    (path,) = workspace.glob("reports/sweeps/*/result.json")
    result = StudyResult.load(path)
    runs = [
        json.loads((workspace / f".store/runs/{row.runs[0]}/run.json").read_text())
        for row in result.rows
    ]
    scores = [
        json.loads((workspace / f".store/scores/{run['scores']['val']}/scores.json").read_text())
        for run in runs
    ]
    spread = np.std([np.ravel(each["statistics"]["CIDEr"]) for each in scores], 0)
    assert scores[0]["images"][spread.argmax()] in [example.image for example in result.examples]
    assert [example.differs for example in result.examples] == [False] * 3 + [True] * 3
    said = {text for example in result.examples for _, text, _ in example.captions}
    references = {f"<li>{t}</li>" for e in result.examples for t in e.references if t not in said}
    assert all(reference in shown() for reference in references)
    assert "image/jpeg" in shown()
    assert list(workspace.glob("reports/**/*.jpg"))

    params = workspace / "params.yaml"
    params.write_text(params.read_text().replace("photos: true", "photos: false"))
    assert bench("report").status == 0
    assert not any(text in shown() for text in [*references, "image/jpeg", '"references":[["'])
    assert not list(workspace.glob("reports/**/*.jpg"))
    bench(*sweep)
    stored = StudyResult.load(path)
    assert {(e.photo, *e.references) for e in stored.examples} == {("",)}
    assert {figure.photo for figure in stored.figures} == {""}
