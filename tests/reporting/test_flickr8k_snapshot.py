"""The committed study is whole, follows from its data, and is what the profile trains."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup

from bench.config.schema import replaced
from bench.config.settings import Role, role_of
from bench.experiment.expand.departures import used_settings
from bench.experiment.expand.ignored import why_ignored
from bench.experiment.expand.rows import resolve_rows
from bench.experiment.resources import Resources
from bench.experiment.study import load_study
from bench.experiment.table import analysis_revision
from bench.store.chain import code_key
from bench.store.listing import outdated_runs
from bench.store.records import Checkpoint, Predictions, RunRecord, Scores
from bench.store.workspace import Workspace
from bench.workspace.models import Models
from bench.workspace.scaffold import create_workspace
from tests.helpers.archives import studies_in
from tests.helpers.snapshot import DATA, FOLDER, STUDIES, load
from tests.helpers.systems import aggregated


def test_it_has_every_study_and_model():
    assert list(STUDIES) == Workspace.open("flickr8k", FOLDER.parents[2]).studies
    rows = [row for study in STUDIES.values() for row in study.rows if row.is_decoded]
    assert {row.model for row in rows} == set(Models().entries) - {"clipcap"}  # in neither paper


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


def deciding_settings(settings, today):
    """All that a run reads. Equivalent settings, such as t = 1 and no fusion, come out equal."""
    model_class = type(today.model_settings)
    model = model_class.model_validate(model_class.originals() | settings.model).canonical()
    used = used_settings(replaced(settings, model=model.model_dump(mode="json")), model)
    return {
        name: value
        for name, value in used.items()
        if role_of(name) is not Role.COMPUTATION and not why_ignored(today, name)
    }


@pytest.mark.long
def test_its_runs_are_those_of_todays_profile(tmp_path):
    create_workspace(tmp_path)
    resources = Resources(Workspace.open("flickr8k", tmp_path))
    for name, result in STUDIES.items():
        study = load_study(resources.workspace.ablations, name)
        for row, today in zip(result.rows, resolve_rows(study, {}, {}, resources), strict=True):
            if not row.runs:
                continue
            run = load(RunRecord, "runs", row.runs[0])
            entry = resources.models.entry(row.model)
            todays = deciding_settings(today.first_run.settings, today.first_run)
            where = f"{name}: {row.name}"
            recorded = deciding_settings(run.settings, today.first_run)
            # A setting that is newer than the run, or that its recipe says it has changed, may
            # differ. If it does, the run is marked.
            changed = {name for name in todays if recorded[name] != todays[name]}
            assert recorded.keys() == todays.keys(), where
            assert changed <= {*run.predates, *entry.about.earlier}, where
            phases = zip(
                run.settings.phases_to_run().values(),
                today.first_run.settings.phases.values(),
                strict=False,
            )
            has_other_key = any(then.keyed() != now.keyed() for then, now in phases)
            assert bool(outdated_runs(resources.workspace, [run])) == has_other_key, where
            assert {"vocabulary.prior", "decode.beam"} <= todays.keys()
            assert not run.is_outdated(code_key(entry), entry.setting_names), where
            assert row.seeds == today.result.seeds, where


def test_no_claim_rests_on_one_seed_and_only_the_online_ones_are_not_run():
    for study in STUDIES.values():
        for verdict in study.verdicts:
            if verdict.claim.references:
                assert verdict.verdict == "not run"
            else:
                assert verdict.verdict != "not run"
                assert verdict.seeds >= 2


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
    assert float(scst["CIDEr difference"]) == pytest.approx(1.85, abs=0.01)
    assert scst["CIDEr mark"] == ""


def test_it_is_small_enough_for_git():
    assert sum(file.stat().st_size for file in FOLDER.rglob("*") if file.is_file()) < 25_000_000


def test_it_holds_no_photo_reference_or_vocabulary():
    assert not any(e.photo or e.references for s in STUDIES.values() for e in s.examples)
    assert not any(Checkpoint.load(p).vocabulary for p in DATA.glob("checkpoints/*/*"))
    for file in filter(Path.is_file, [*FOLDER.rglob("*"), *DATA.rglob("*")]):
        assert not re.search(rb"image/jpeg|/9j/4", file.read_bytes()), file
