import json
import shutil
import zipfile

import pytest
from bs4 import BeautifulSoup

from bench.errors import UserError
from bench.metrics.submission import read_server_scores, write_submission
from bench.store.records import OFFICIAL_COLUMNS
from tests.helpers.feature_files import write_captions, write_tsv

NAMES = ["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr"]
C5 = dict(zip(NAMES, [0.8, 0.6, 0.5, 0.4, 0.3, 0.55, 1.25], strict=True))
C40 = dict(zip(NAMES, [0.95, 0.9, 0.8, 0.7, 0.4, 0.75, 1.2], strict=True))
BOTH = {"c5": C5, "c40": C40}


@pytest.mark.long
def test_submit_captions_every_listed_image_as_the_ensemble_does(workspace, bench):
    runs = [bench("train", "fpdt", "--set", f"seed={s}", "--json").json["run"] for s in (0, 1)]
    with open(bench("evaluate", *runs).out.rpartition("Captions: ")[2].strip()) as file:
        known = json.load(file)["captions"]
    coco, expected = workspace / "data/coco", {}
    assert "bench data download coco" in bench("submit", *runs).err
    (coco / "annotations").mkdir(parents=True)
    for part, name, numbers in [("val", "captions", [0, 1, 2, 3]), ("test", "image_info", [4, 5])]:
        (coco / f"{part}2014").mkdir()
        images = [{"id": 9 * n, "file_name": f"COCO_{part}2014_{9 * n:012}.jpg"} for n in numbers]
        for number, image in zip(numbers, images, strict=True):
            (photo,) = workspace.glob(f".store/local/demo/*/test-{number:05}.png")
            shutil.copy(photo, coco / f"{part}2014" / image["file_name"])
        (coco / f"annotations/{name}_{part}2014.json").write_text(json.dumps({"images": images}))
        items = [{"image_id": 9 * n, "caption": known[f"test-{n:05}"]} for n in numbers]
        expected[f"captions_{part}2014_fpdt_results.json"] = items
    assert "letters and digits" in bench("submit", *runs, "--name", "my_method").err
    assert "4 of val2014 and 2 of test2014" in bench("submit", *runs).out
    with zipfile.ZipFile(workspace / "results.zip") as archive:
        assert {name: json.loads(archive.read(name)) for name in archive.namelist()} == expected
    assert "exists" in bench("submit", *runs).err


def test_submit_names_missing_or_corrupt_test2014_rows_first_and_goes_past_declared_ones(
    workspace, bench
):
    whole = write_tsv(workspace / "whole.tsv")
    data = [f"data.path={write_captions(workspace / 'c.json')}", "data.without_images=true"]
    typed = [f"--set={value}" for value in [*data, "imported.regions=whole.tsv", "stage=xe"]]
    run = bench("train", "updown", *typed, "--json").json["run"]
    lists = workspace / "data/coco/annotations"
    lists.mkdir(parents=True)
    for name, ids in [("captions_val2014", [11, 12]), ("image_info_test2014", [13, 14])]:
        images = [{"id": image, "file_name": f"{image}.jpg"} for image in ids]
        (lists / f"{name}.json").write_text(json.dumps({"images": images}))
    rows = whole.read_bytes().split(b"\r\n")
    (workspace / "val.tsv").write_bytes(b"\n".join(rows[:2]))
    (workspace / "cut.tsv").write_bytes(b"\n".join([*rows[:2], rows[2][:-7], rows[3]]))
    decoded = set(workspace.glob(".store/predictions/*"))

    assert "no regions for 2 images" in bench("submit", run, "--set=imported.regions=val.tsv").err
    with_cut = ["submit", run, "--set=imported.regions=cut.tsv"]
    assert "set imported.unreadable=[13]" in bench(*with_cut).err
    assert set(workspace.glob(".store/predictions/*")) == decoded

    outcome = bench(*with_cut, "--set=imported.unreadable=[13]")
    assert "2 of val2014 and 2 of test2014" in outcome.out
    assert outcome.err.startswith("The COCO test server closed")
    assert "Image 13 gets no regions" in outcome.err


@pytest.mark.parametrize(
    ("captions", "message"),
    [
        ({"val2014": {"1": "a"}}, "must hold just"),
        ({"val2014": {"1": "a"}, "test2014": {"3": "a"}}, "differ in: 2, 3"),
        ({"val2014": {"1": "a", "01": "b"}, "test2014": {"2": "a"}}, "several captions"),
        ({"val2014": {"1": None}, "test2014": {"2": "a"}}, "integer image_id and a caption"),
    ],
)
def test_an_invalid_zip_is_not_left_behind(tmp_path, captions, message):
    with pytest.raises(UserError, match=message):
        write_submission(tmp_path / "r.zip", "x", captions, {"val2014": ["1"], "test2014": ["2"]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(BOTH),
        "".join(f"{r.upper()}_{n}: {v}\r\n" for r in BOTH for n, v in BOTH[r].items()),
        "".join(f"{n} ({r}): {100 * v}\n" for r in BOTH for n, v in BOTH[r].items()),
    ],
)
def test_forms_of_the_servers_answer(tmp_path, text):
    (tmp_path / "scores.txt").write_text(text)
    found = read_server_scores(tmp_path / "scores.txt")
    for label, scores in BOTH.items():
        assert [found[label][m] for m in OFFICIAL_COLUMNS] == pytest.approx(
            [100 * v for v in scores.values()]
        )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", C5, "Give --references"),
        ("captions_val2014_x_eval.json", BOTH, "Import the test2014 scores"),
        ("a.json", {"c5": {"CIDEr": 1.2}}, "lacks BLEU-1"),
        ("a.json", {"c5": C5 | {"METEOR": 30.0}}, "mixes fractions"),
        ("a.json", {"c5": C5 | {"METEOR": None}}, "not a score"),
        ("a.json", {"status": "failed"}, "has no scores"),
    ],
)
def test_a_doubtful_answer_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        read_server_scores(tmp_path / name)


@pytest.mark.long
def test_server_scores_stand_apart_in_both_online_tables_and_no_other(workspace, bench):
    for study in ("cptr_table1", "fpdt_table1", "fpdt_table2"):
        run = bench("ablate", study, "--model", study[:4], "--seeds=1", "--json").json[0]["run"]
    with zipfile.ZipFile(workspace / "answer.zip", "w") as archive:
        archive.writestr("captions_val2014_x_eval.json", json.dumps(C40))
        archive.writestr("captions_test2014_x_eval.json", json.dumps(C5))
    assert bench("import-scores", "answer.zip", run, "--references", "c5").status == 0
    bench("report")
    last_cells = {}
    for path in workspace.glob("reports/sweeps/*/index.html"):
        cells = BeautifulSoup(path.read_text(), "html.parser").select("section.server td")
        last_cells[path.parent.name.split("-")[1]] = [cell.text for cell in cells[-2:]]
    row = ["125.0", "not imported"]
    assert last_cells == {"cptr_table1": row, "fpdt_table1": row, "fpdt_table2": []}


def test_which_of_two_unlabelled_sets_is_c40_is_never_guessed(tmp_path):
    path = tmp_path / "scores.json"
    path.write_text(json.dumps([C40, C5]))
    for given in ([], ["c5"]):
        with pytest.raises(UserError, match="Give --references once for each set"):
            read_server_scores(path, given)
    found = read_server_scores(path, ["c40", "c5"])
    assert found["c40"]["CIDEr"] == pytest.approx(100 * C40["CIDEr"])
    assert found["c5"]["CIDEr"] == pytest.approx(100 * C5["CIDEr"])
