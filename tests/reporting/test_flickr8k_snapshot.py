"""The committed study is whole, and follows from its data."""

import base64
import csv
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup

from bench.experiment.table import analysis_revision
from bench.store.records import Checkpoint, Predictions, Scores
from tests.helpers.archives import studies_in
from tests.helpers.snapshot import DATA, FOLDER, STUDIES, load
from tests.helpers.systems import aggregated


@pytest.mark.parametrize("name", STUDIES)
def test_each_number_follows_from_the_per_image_statistics(name):
    study = STUDIES[name]
    lines = list(csv.DictReader((FOLDER / f"{name}.csv").read_text().splitlines()))
    for row, line in zip(study.rows, lines, strict=True):
        for references, measured in row.measured.items():
            seeds = [load(Scores, "scores", key) for (key,) in row.scorings[references].by_seed]
            assert len(seeds) == row.seeds
            totals = [aggregated(seed.statistics) for seed in seeds]
            for metric in measured.scores.keys() & set(study.metrics):
                mean = np.mean([each[metric] for each in totals])
                assert float(line[f"{metric} {references}".strip()]) == pytest.approx(
                    mean, abs=1e-6
                )
            for seed, key in zip(seeds, row.captions, strict=True):
                assert list(load(Predictions, "predictions", key).captions) == seed.images


def test_the_committed_analysis_is_of_todays_revision():
    step = "bench report --snapshot --from-snapshot --profile flickr8k"
    assert {study.analysed_by for study in studies_in(DATA).values()} == {analysis_revision()}, step


def test_the_committed_pages_show_every_verdict_with_its_caveats():
    page = BeautifulSoup((FOLDER / "index.html").read_text(), "html.parser")
    claims = page.select("table.claims tbody")
    assert len(claims) == sum(len(study.verdicts) for study in STUDIES.values())
    for claim in claims:
        verdict = claim.select_one(".verdict").text
        if verdict != "not run":
            assert claim.select(".caveats li")
        if "one seed" in claim.text:
            assert verdict == "inconclusive"
        if verdict == "inconclusive":
            assert len(claim.select(".advice")) == 1
    (lead,) = (claim for claim in claims if "CNN+RNN" in claim.text)
    assert "Its rows differ in their features" in lead.text
    assert "patches of a ViT" in (FOLDER / "cptr_table2.html").read_text()


def test_every_claim_has_three_seeds_and_only_the_online_ones_are_not_run():
    for study in STUDIES.values():
        for verdict in study.verdicts:
            if verdict.claim.references:
                assert verdict.verdict == "not run"
            else:
                assert verdict.verdict != "not run"
                assert verdict.seeds >= 3


def test_it_decides_no_claim_of_a_paper():
    verdicts = [each for study in STUDIES.values() for each in study.verdicts if each.claim.paper]
    assert {each.verdict for each in verdicts} == {"inconclusive", "not run"}


def test_no_row_is_wider_than_6_and_no_difference_narrower_than_over_its_images():
    def per_image(row, label):
        seeds = [load(Scores, "scores", key) for (key,) in row.scorings[label].by_seed]
        return 100 * np.mean([np.ravel(seed.statistics["CIDEr"]) for seed in seeds], axis=0)

    compared = 0
    for study in STUDIES.values():
        for place, row in enumerate(study.rows):
            for label, measured in row.measured.items():
                assert all(each.high - each.low < 12 for each in measured.scores.values())
                found = measured.against_control
                if found and row.seeds > 1:
                    control = study.rows[study.control_of(place)]
                    gains = per_image(row, label) - per_image(control, label)
                    assert found.high - found.difference > 1.96 * gains.std() / len(gains) ** 0.5
                    compared += 1
    assert compared > 60


def test_the_best_captioners_scst_has_no_star():
    _, scst = csv.DictReader((FOLDER / "best_captioner.csv").read_text().splitlines())
    assert float(scst["CIDEr difference"]) == pytest.approx(3.06, abs=0.01)
    assert scst["CIDEr mark"] == ""


def test_it_is_small_enough_for_git():
    assert sum(file.stat().st_size for file in FOLDER.rglob("*") if file.is_file()) < 25_000_000


def test_it_holds_no_photo_reference_or_vocabulary():
    def inflated(packed):
        return zlib.decompress(base64.b64decode(packed[1]))

    assert not any(e.photo or e.references for s in STUDIES.values() for e in s.examples)
    assert not any(Checkpoint.load(p).vocabulary for p in DATA.glob("checkpoints/*/*"))
    for file in filter(Path.is_file, [*FOLDER.rglob("*"), *DATA.rglob("*")]):
        content = re.sub(rb'"deflated":"(.*?)"', inflated, file.read_bytes())
        assert not re.search(rb"image/jpeg|/9j/4", content), file
