"""In a shared store, and in what is passed on, nothing is lost and nothing leaks."""

import json
import shutil
import subprocess
import zipfile
from contextlib import ExitStack

import pytest
from PIL import Image

import bench as api
from bench.store.archives import opened_archive

TRAIN = ["train", "fpdt", "--set=stage=xe", "--set=xe.epochs=1", "--json"]
SWEEP = ["ablate", "--grid=t=0.3", "--set=xe.epochs=1", "--json"]


def ids(outcome):
    return {run["run"] for run in outcome.json}


def set_params(workspace, old, new):
    text = (workspace / "params.yaml").read_text()
    assert old in text
    (workspace / "params.yaml").write_text(text.replace(old, new, 1))


@pytest.fixture
def colleague(template, tmp_path):
    return shutil.copytree(template, tmp_path / "colleague")


@pytest.fixture
def shared(workspace, colleague, tmp_path):
    (workspace / ".store").rename(tmp_path / "store")
    for each in (workspace, colleague):
        set_params(each, "store: .store", f"store: {tmp_path / 'store'}")


@pytest.mark.long
@pytest.mark.usefixtures("shared")
def test_only_the_workspace_that_made_a_run_removes_it(workspace, colleague, bench, monkeypatch):
    trained = bench(*TRAIN).json["run"]
    (swept,) = ids(bench(*SWEEP))
    renamed = workspace.rename(workspace.with_name("renamed"))

    monkeypatch.chdir(colleague)
    assert bench("runs", "--unused", "--remove", "--json").json == []
    refused = bench("runs", "--remove", trained)
    assert (refused.status, "which alone removes it" in refused.err) == (2, True)

    monkeypatch.chdir(renamed)
    shutil.rmtree("reports/sweeps")
    assert ids(bench("runs", "--unused", "--remove", "--json")) == {swept}
    assert ids(bench("runs", "--remove", trained, "--json")) == {trained}
    assert bench("runs", "--json").json == []


@pytest.mark.usefixtures("shared")
def test_a_run_that_two_have_asked_for_goes_with_the_last(workspace, colleague, bench, monkeypatch):
    for each in (workspace, colleague):
        monkeypatch.chdir(each)
        run = bench(*TRAIN).json["run"]
    assert bench("runs", "--remove", run, "--json").json == []
    monkeypatch.chdir(workspace)
    assert ids(bench("runs", "--remove", run, "--json")) == {run}


def test_a_run_whose_maker_is_unknown_goes_only_by_its_id(workspace, bench):
    (run,) = ids(bench(*SWEEP))
    shutil.rmtree(".store/local/claims")
    bench(*SWEEP)
    shutil.rmtree("reports/sweeps")
    assert bench("runs", "--unused", "--remove", "--json").json == []
    assert ids(bench("runs", "--remove", run, "--json")) == {run}


@pytest.mark.long
def test_results_never_attach_to_other_weights(workspace, colleague, bench, monkeypatch):
    automatic = [*TRAIN, "--set=precision=auto"]
    run = bench(*automatic).json["run"]
    bench("evaluate", run, "--set=decode.beam=2")

    monkeypatch.chdir(colleague)
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    assert bench(*automatic).json["run"] == run
    other = bench(*automatic, "--set=decode.beam=3").json["run"]
    bench("export", other, "--out", workspace / "theirs.zip")
    shutil.copytree(
        ".store", workspace / "outputs/tiny/baselines", ignore=shutil.ignore_patterns("local")
    )

    # Neither an import nor what `dvc pull` has brought joins their captions to our weights.
    monkeypatch.chdir(workspace)
    refused = bench("import", "theirs.zip")
    assert (refused.status, "other weights" in refused.err) == (2, True)
    assert ids(bench("runs", "--json")) == {run}

    # Weights that are trained again, here in bf16, get captions of their own.
    shutil.rmtree("outputs")
    shutil.rmtree(".store/checkpoints")
    bench(*automatic)
    bench("evaluate", run, "--set=decode.beam=2")
    (checkpoint,) = workspace.glob(".store/checkpoints/*/checkpoint.json")
    results = [*workspace.glob(".store/predictions/*/*"), *workspace.glob(".store/scores/*/*")]
    made_with = [json.loads(file.read_text())["weights"] for file in results]
    assert made_with == [[json.loads(checkpoint.read_text())["checksum"]]] * 6


@pytest.fixture
def exported(workspace, colleague, bench, monkeypatch):
    """The members of a good `runs.zip`, which lies in the colleague's workspace."""
    bench("export", bench(*TRAIN).json["run"], "--out", colleague / "runs.zip")
    monkeypatch.chdir(colleague)
    shutil.rmtree(".store/data")
    with zipfile.ZipFile("runs.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(members, **header):
    with zipfile.ZipFile("bad.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
        for name, value in header.items():
            setattr(archive.infolist()[0], name, value)
        return archive.infolist()[0]


def test_a_bad_zip_is_named_and_nothing_of_it_is_taken(exported, colleague, bench):
    (manifest,) = (name for name in exported if name.endswith("manifest.json"))
    (record,) = (name for name in exported if name.endswith("run.json"))
    content = json.loads(exported[manifest])
    shortened = json.dumps(content | {"images": content["images"][:3]})
    nested = exported[record].replace(
        b'"model": {', b'"model": {"x": ' + b"[" * 900 + b"]" * 900 + b","
    )

    def garbled():
        first = write_zip(exported)
        with open("bad.zip", "r+b") as file:
            file.seek(first.header_offset + 30 + len(first.filename))
            file.write(b"\xff" * 20)

    for write, cause in (
        (lambda: write_zip({n: c for n, c in exported.items() if n != manifest}), "is missing"),
        (lambda: write_zip(exported | {manifest: exported[manifest][:99]}), "not whole JSON"),
        (lambda: write_zip(exported | {manifest: shortened}), "not the dataset"),
        (lambda: write_zip(exported | {record: nested}), "nested past the limit"),
        (lambda: write_zip(exported, flag_bits=1), "encrypted"),
        (lambda: write_zip(exported, compress_type=9), "deflate64"),
        (garbled, "not a readable zip"),
    ):
        write()
        refused = bench("import", "bad.zip")
        assert (refused.status, cause in refused.err) == (2, True), refused.err
        assert bench("runs", "--json").json == []


def test_a_good_zip_repairs_what_is_damaged(exported, colleague, bench):
    assert bench("import", "runs.zip").status == 0
    documents = [name for name in exported if name.count("/") == 2 and not name.endswith(".txt")]
    assert len(documents) == 8
    for name in documents:
        (colleague / ".store" / name).write_bytes(exported[name][:40])
    assert bench("import", "runs.zip").status == 0
    (run,) = bench("runs", "--json").json
    assert (run["status"], len(api.captions(run["run"]))) == ("finished", 6)


@pytest.mark.long
def test_without_photos_an_export_has_no_references(workspace, colleague, bench, monkeypatch):
    set_params(workspace, "photos: true", "photos: false")
    run = bench(*TRAIN).json["run"]
    bench("export", run, "--out", colleague / "runs.zip")
    with zipfile.ZipFile(colleague / "runs.zip") as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("manifest.json"))
        assert not any(image["references"] for image in json.loads(archive.read(name))["images"])

    monkeypatch.chdir(colleague)
    shutil.rmtree(".store/data")
    assert bench("import", "runs.zip").status == 0
    assert "without their references" in bench("score", run).err
    assert "epoch" not in bench(*TRAIN).err  # their own dataset brings the references back
    assert bench("score", run).status == 0


@pytest.mark.long
def test_no_path_and_no_signed_address_leaves_the_machine(
    workspace, tmp_path, tiny_detector, bench
):
    home = tmp_path / "home/Ada Lovelace/my set"
    shutil.copytree(tiny_detector, home / "detr")
    rows = []
    for number in range(20):
        Image.new("RGB", (32, 32), (10 * number, 0, 0)).save(home / f"{number}.png")
        name = (
            f"https://ada:pw@host/{number}.png?Signature=SE/CRET"
            if number % 2
            else f"{home}/{number}.png"
        )
        rows.append({"image": name, "caption": f"a thing {number % 3}"})
    (home / "set.json").write_text(json.dumps(rows))
    (home / "theirs.json").write_text(json.dumps({row["image"]: "a thing" for row in rows}))
    set_params(workspace, "path: demo\n", f"path: {home}/set.json\n")
    set_params(workspace, str(tiny_detector), f"{home}/detr")
    rows = f"[{{model: fpdt}}, {{predictions: {home}/theirs.json}}]"
    study = f"title: T\nset: {{stage: xe}}\nrows: {rows}"
    (workspace / "ablations/mine.yaml").write_text(study)
    text = (workspace / "params.yaml").read_text()
    start, end = text.index("studies:"), text.index("first:")
    (workspace / "params.yaml").write_text(f"{text[:start]}studies: [mine]\n{text[end:]}")

    run = bench("ablate", "mine", f"--set=data.images={home}", "--json").json[0]["run"]
    for command in (
        ["stage", "plan"],
        ["stage", "train"],
        ["stage", "score"],
        ["report"],
        ["report", "--snapshot"],
        ["export", run],
    ):
        assert bench(*command).status == 0
    assert bench("export", "mine", "--out=study.zip").status == 0
    with ExitStack() as stack:
        files = list(workspace.glob("reports/**/*"))
        for name in ("reports/snapshots/tiny", "runs.zip", "study.zip"):
            files += stack.enter_context(opened_archive(workspace / name)).store.root.rglob("*")
        contents = {file: file.read_bytes() for file in files if file.is_file()}
    for secret in (tmp_path.name, "Lovelace", "CRET", "ada:pw"):
        assert [file for file, content in contents.items() if secret.encode() in content] == []

    # This machine still finds its files by what the reports say.
    assert list(workspace.glob("reports/sweeps/*/photos/*.jpg"))
    assert bench("train", f"reports/_runs/runs/{run}.yaml", "--json").json["run"] == run


def test_git_takes_no_photos_from_a_new_workspace_or_an_older_one(workspace, bench):
    bench(*SWEEP)
    bench("report")
    subprocess.run(["git", "init", "-q"], check=True)
    for ignored in ((workspace / ".gitignore").read_text(), ""):
        (workspace / ".gitignore").write_text(ignored)
        listed = subprocess.check_output(["git", "add", "-A", "--dry-run"], text=True)
        assert "params.yaml" in listed
        assert not [name for name in (".jpg", ".png", "result.json", ".js") if f"{name}'" in listed]


@pytest.mark.long
def test_a_colleague_takes_in_a_sweeps_runs_and_trains_nothing(
    workspace, template, tmp_path, bench, monkeypatch
):
    command = ["ablate", "--grid=decoder_layers=1,2", "--set=xe.epochs=1", "--json"]
    ours = bench(*command).json
    (folder,) = workspace.glob("reports/sweeps/*")
    assert bench("export", folder, "--out", tmp_path / "runs.zip").status == 0
    assert "exists" in bench("export", ours[0]["run"], "--out", tmp_path / "runs.zip").err

    monkeypatch.chdir(shutil.copytree(template, tmp_path / "colleague"))
    with zipfile.ZipFile(tmp_path / "runs.zip") as whole:
        for name, extra in (("cut.zip", None), ("odd.zip", "../escaped")):
            with zipfile.ZipFile(name, "w") as bad:
                for member in whole.namelist():
                    is_cut = extra is None and member.endswith(".safetensors")
                    bad.writestr(member, whole.read(member)[: 100 if is_cut else None])
                if extra:
                    bad.writestr(extra, "")
            assert bench("import", name).status != 0
            assert bench("runs", "--json").json == []

    for _ in range(2):
        assert bench("import", tmp_path / "runs.zip").status == 0
    assert bench(*command).json == [row | {"cached": True} for row in ours]
