"""The image explorer in a browser, on real photos."""

import csv
import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect
from pycocoevalcap.cider.cider import Cider
from ruamel.yaml import YAML

from bench.config.settings import DataSettings
from bench.data.images import small_jpeg
from bench.data.prepare import prepare
from bench.pipeline.outputs import albums_of
from bench.store.store import Store
from tests.helpers.snapshot import FOLDER

STUDY = """
title: Theirs
split: test
rows:
  - {label: Plain, predictions: plain.json}
  - {label: Seeds, predictions: [one.json, two.json]}
"""
SHOWN = 30
RATIO = """
import bench, numpy

class Ratio(bench.Metric):
    def score(self, candidates, references):
        counts = [[len(text), text.count("a")] for text in candidates]
        return list(self.from_sums(numpy.sum([counts], axis=1), len(counts))[0]), counts

    @staticmethod
    def from_sums(sums, images):
        return sums[:, [0]] / numpy.where(sums[:, [1]], sums[:, [1]], numpy.nan)
"""


@pytest.fixture
def explorer(workspace, real_data, bench, page):
    """Open the explorer of three files of captions. Return those, and the images' references."""
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text("utf-8").splitlines()
    with (workspace / "photos.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption", "split"])
        for number, line in enumerate(lines[: 5 * (SHOWN + 5)]):
            name, caption = line.split("\t")
            shutil.copy(real_data / "flickr8k/images" / name[:-2], workspace)
            table.writerow([name[:-2], caption, "test" if number < 5 * SHOWN else "train"])

    images = prepare(DataSettings(path="photos.csv"), Store(workspace / ".store")).manifest.images
    references = {image.id: image.references for image in images if image.split == "test"}
    ids = list(references)
    systems = {
        "plain": dict.fromkeys(ids, "a dog runs"),
        "one": {image: " ".join(references[image][0].split()[:4]) + " outside" for image in ids},
        "two": {image: f"a zebra number {place}" for place, image in enumerate(ids)},
    }
    systems["two"] |= {ids[3]: "A zebra sits on a.", ids[4]: images[0].references[0].upper()}
    for name, captions in systems.items():
        (workspace / f"{name}.json").write_text(json.dumps(captions))
    (workspace / "ablations/theirs.yaml").write_text(STUDY)
    params = YAML().load(workspace / "params.yaml")
    params["profiles"]["tiny"]["data"] = {"path": "photos.csv"}
    YAML().dump(params, workspace / "params.yaml")
    assert bench("ablate", "theirs").status == 0

    page.goto(next(workspace.glob("reports/sweeps/*/images/index.html")).as_uri())
    expect(page.locator("#status")).to_have_text("30 of 30 test images. Showing 1 to 24.")
    return systems, references


def all_pages(page, selector):
    texts = page.locator(selector).all_inner_texts()
    while page.is_enabled("#next"):
        page.click("#next")
        texts += page.locator(selector).all_inner_texts()
    return texts


def overall(page):
    lines = [text.split("\t") for text in page.locator("#overall tbody tr").all_inner_texts()]
    return {name: values for name, *values in lines}


def test_choosing_sorting_searching_and_filtering(explorer, page):
    systems, references = explorer
    ids = list(references)

    # It opens on the first row that has a control, beside that one.
    assert page.locator("#b option").all_inner_texts() == [
        *("Plain", "Seeds, one.json", "Seeds, two.json")
    ]
    first = page.locator("article").first
    assert first.locator(".caption").all_inner_texts() == ["a dog runs", systems["one"][ids[0]]]
    assert first.locator("li").all_inner_texts() == references[ids[0]]
    page.wait_for_function("[...document.images].filter((i) => i.naturalWidth > 99).length == 24")
    shown = Path(url2pathname(urlsplit(first.locator("img").evaluate("(i) => i.src")).path))
    assert shown.read_bytes() == small_jpeg(Path(f"{ids[0]}.jpg"))

    ciders = {}
    for name in ("plain", "one"):
        candidates = {image: [systems[name][image]] for image in ids}
        ciders[name] = 100 * Cider().compute_score(references, candidates)[1]
    gains = dict(zip(ids, ciders["one"] - ciders["plain"], strict=True))
    page.select_option("#order", "b")
    expect(page.locator(".id").first).to_have_text(max(gains, key=gains.get))
    changes = [float(text) for text in all_pages(page, ".change")]
    assert changes == pytest.approx(sorted(gains.values(), reverse=True), abs=0.11)
    assert overall(page)["CIDEr"] == [f"{ciders[name].mean():.1f}" for name in ("plain", "one")]

    page.select_option("#order", "split")
    page.select_option("#within", "references")
    page.fill("#words", "Girl")
    with_girl = [image for image in ids if "girl" in " ".join(references[image]).split()]
    assert 0 < len(with_girl) < SHOWN
    expect(page.locator(".id")).to_have_text(with_girl)

    page.fill("#words", "")
    page.select_option("#b", label="Seeds, two.json")
    for only, expected in (("bad", ids[3]), ("copied", ids[4])):
        page.select_option("#only", only)
        expect(page.locator(".id")).to_have_text([expected])
    figures = overall(page)
    assert figures["Distinct captions"] == ["1", "30"]
    assert figures["Repeated captions"] == ["100.0%", "0.0%"]
    assert figures["Bad endings"] == figures["Copies of training captions"] == ["0.0%", "3.3%"]
    assert page.locator("#gained button").first.inner_text() == "zebra +29"

    page.select_option("#a", label="Seeds, two.json")
    page.select_option("#only", "repeated")
    expect(page.locator("#status")).to_have_text("0 of 30 test images.")
    page.reload()  # the address keeps the choices
    expect(page.locator("#status")).to_have_text("0 of 30 test images.")


def test_an_image_whose_score_is_undefined_comes_last_and_disturbs_no_other(workspace, bench, page):
    (workspace / "metrics").mkdir(exist_ok=True)
    (workspace / "metrics/ratio.py").write_text(RATIO)
    lengths = [9, 0, 3, 7, 0, 1, 8, 2, 6, 4, 5, 10]
    ours = {n: f"a {'x' * length}" if length else "dog" for n, length in enumerate(lengths)}
    files = {"ours": ours, "theirs": dict.fromkeys(ours, "a dog")}
    for name, captions in (files | {"refs": {n: ["a dog", f"dog {n}"] for n in ours}}).items():
        (workspace / f"{name}.json").write_text(json.dumps(captions))
    done = bench("compare", "theirs.json", "ours.json", "--refs", "refs.json", "--out", "both")
    assert done.status == 0, done.err

    page.goto((workspace / "both/images/index.html").as_uri())
    page.select_option("#a", label="theirs")
    page.select_option("#b", label="ours")
    page.select_option("#metric", "Ratio")
    page.select_option("#order", "low")
    scores = [f"{100 * (2 + length):.1f}" for length in range(1, 11)]
    expect(page.locator("tr.b .score")).to_have_text([*scores, "undefined", "undefined"])
    assert page.locator(".change").last.inner_text() == "undefined"


def test_it_moves_the_other_side_to_a_system_with_the_same_images(page):
    page.goto((FOLDER / "images/index.html").as_uri())
    expect(page.locator("#status")).to_contain_text("1,000 of 1,000 test images")
    options = page.locator("#b option").evaluate_all("(all) => all.map((each) => each.value)")
    first, control = (
        next(each for each in options if each.startswith(f"cptr_table3/pretrain={name} "))
        for name in ("scratch", "vit21k+2012")
    )
    page.select_option("#b", first)
    expect(page.locator("#status")).to_contain_text("1,000 of 1,000 val images")
    assert page.input_value("#a") == control
    assert overall(page)["Copies of training captions"] == ["unknown", "unknown"]
    assert "left out of a snapshot" in page.inner_text("main")


def test_a_copy_counts_only_among_the_images_that_a_run_was_trained_on(workspace, resources):
    dataset = resources.dataset(resources.workspace.profile.data)
    album = albums_of(resources.workspace).open(dataset.key, resources.workspace.profile.data)
    captions = [image.references[0] for image in album.of_split("train")]
    seen = {text for image in album.of_split("train")[:4] for text in image.references}
    expected = [place for place, text in enumerate(captions) if text in seen]
    assert album.copies(captions, 4) == expected != list(range(16)) == album.copies(captions, None)
