import re
import subprocess
import sys

import pytest

from bench.store.records import OFFICIAL_COLUMNS

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.mark.long
@pytest.mark.parametrize(
    ("study", "grid", "cached"),
    [
        ("cptr_table3", "decoder_layers=1, 2,2,4,6,3,", [True, True, True, True, False]),
        ("cptr_table3", "resolution=32,48", [True, True]),
        ("cptr_table3", "decoder_dim=8,16", [True, True]),
        ("fpdt_threshold", "t=0.4,0.5,1,1.0", [True, False, True]),
    ],
)
def test_ablate_reuses_the_studies_runs(workspace, bench, study, grid, cached):
    made = {row["run"]: row["scores"] for row in bench("ablate", study, "--json").json}
    outcome = bench("ablate", "--grid", grid, "--json")
    assert [row["cached"] for row in outcome.json] == cached
    assert outcome.err.count("epoch 1:") == cached.count(False)
    for row in outcome.json:
        assert list(row["settings"]) == [grid.partition("=")[0]]
        assert tuple(row["scores"]) == OFFICIAL_COLUMNS
        assert made.get(row["run"]) == (row["scores"] if row["cached"] else None)
    page = (workspace / outcome.err.split(": ")[-1].strip()).read_text()
    assert all(f'">{row["scores"]["CIDEr"]:.1f}</span>' in page for row in outcome.json)


@pytest.mark.long
def test_grids_form_a_product_or_vary_one_at_a_time(bench):
    grids = ["--grid=decoder_layers=1,2", "--grid=t=0.2,0.6,1", "--set=xe.epochs=1", "--json"]

    def points(*options):
        return [tuple(row["settings"].values()) for row in bench("ablate", *grids, *options).json]

    assert points() == [(layers, t) for layers in (1, 2) for t in (0.2, 0.6, 1)]
    assert points("--one-at-a-time") == [(1, 0.6), (2, 0.6), (1, 0.2), (1, 1)]


@pytest.mark.long
def test_a_dry_run_computes_nothing_and_foresees_the_disk(workspace, bench):
    def stored():
        return sum(file.stat().st_size for file in workspace.glob(".store/[cf]*/*/*.safetensors"))

    sweep = ["ablate", "--model=eta", "--grid=detector.resolution=40", "--grid=decode.beam=1,2"]
    sweep += ["--set=stage=scst", "--set=data.demo_images=[50,6,6]", "--set=xe.epochs=1", "--json"]
    before = stored()
    planned = bench(*sweep, "--dry-run").json
    assert (stored(), bench("runs", "--json").json) == (before, [])
    assert [row["cached"] for row in planned] == [False, False]
    assert planned[0]["seconds"] > planned[1]["seconds"]
    assert planned[1]["bytes"] == 0  # it only decodes the first row's weights again
    assert [row["run"] for row in bench(*sweep).json] == [row["run"] for row in planned]
    assert planned[0]["bytes"] == pytest.approx(stored() - before, rel=0.1)
    again = bench(*sweep, "--dry-run").json
    assert [(r["cached"], r["seconds"], r["bytes"]) for r in again] == [(True, 0, 0)] * 2


def test_slurm_must_be_there(bench, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda program: None)
    outcome = bench("ablate", "--grid=t=1", "--launcher=slurm")
    assert (outcome.status, "sbatch is not on the PATH" in outcome.err) == (2, True)


@pytest.mark.parametrize("command", ["runs", "data x", "score x", "compare x y", "export x"])
def test_no_command_ignores_a_misspelt_profile(bench, command):
    assert "Did you mean 'paper'" in bench(*command.split(), "--profile=papers").err


@pytest.mark.parametrize(
    "command", ["models", "caption x y", "import x", "import-scores x y", "submit x"]
)
def test_a_command_that_no_profile_changes_takes_none(bench, command):
    assert "No such option: --profile" in bench(*command.split(), "--profile=paper").err


def test_a_sweep_of_t_prints_the_fused_share_and_the_token_count(bench):
    heading, names, *rows = bench("ablate", "--grid", "t=0,1").out.splitlines()[:4]
    assert "profile tiny, val split" in heading
    assert names.endswith("fused cells (%)  tokens")
    (all_fused, few), (none_fused, many) = (map(float, row.split()[-2:]) for row in rows)
    assert (all_fused, none_fused) == (100, 0)
    assert 49 <= few < many


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grid", "decoder_layer=1,2"], "Did you mean 'decoder_layers'"),
        (["--grid", "t=0.5", "--model", "cptr"], "cptr has no setting 't'"),
        (["--grid", "resolution=32,100"], "multiple of the patch size"),
        (["--grid", "decoder_layers=1,0"], "greater than or equal to 1"),
        (["--grid", "pretrain=scratch,vit21"], "Did you mean 'vit21k'"),
        (["--grid", "scst.lr=1e-5,1e-4"], "Add --set stage=scst"),
        (["--grid", "imported.grid=A,B", "--model", "cptr"], "cptr reads no grid"),
        (["--grid", "imported.path=A", "--model", "rfnet"], "rfnet reads no grid"),
        (["--grid", "imported.grid=A,B", "--model", "m2"], "m2 reads regions, which would not"),
        (["--grid", "imported.max_regions=5,9", "--model", "m2"], "no imported regions"),
        (["--grid", "detector.max_regions=20,30", "--model", "att2in"], "only the grid"),
        (["--grid", "detector.resolution=32,64", "--set", "imported.path=A"], "from imported"),
        (["--grid", "graphs.captions=A,B", "--model", "gcn_lstm"], "not read caption_graphs"),
        (["--grid", "graphs.predicates=5,9", "--model", "sgae"], "names no file"),
        (["--grid", "semantic_weight=0.2,0.4", "--model", "gcn_lstm"], "does not use it"),
        (["--grid", "t=0.2,0.4", "--set", "features=grid"], "does not use it"),
        (["--grid", "micro_batch=1,2"], "not its result"),
        (["--grid", "t=1", "--seeds", "101"], "limit is 100"),
        (["--grid", "seed=,"], "no values"),
        (["--grid", "t=0.1", "--set", "fusion_threshold=0.2"], "both the grid and --set"),
        (["--grid", f"seed={','.join(map(str, range(1001)))}"], "limit is 1,000"),
        (["cptr_tabel3"], "Did you mean 'cptr_table3'"),
        (["cptr_table3", "--model", "fpdt"], "no row of the model"),
        (["--grid", "t=1", "--profile", "papers"], "Did you mean 'paper'"),
        (["cptr_search"], "bench search cptr_search"),
        ([], "Name a study"),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_training(workspace, bench, arguments, message):
    outcome = bench("ablate", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert not (workspace / ".store/checkpoints").exists()


@pytest.mark.long
def test_a_typed_setting_that_no_run_reads_gets_a_warning(bench):
    idle = "--set=imported.grid=A"
    trained = bench("train", "cptr", "--set=stage=xe", idle, "--json")
    others = [bench("evaluate", trained.json["run"], idle), bench("ablate", "--grid=seed=0", idle)]
    for outcome in (trained, *others):
        assert outcome.status == 0
        assert "Warning: imported.grid has no effect: cptr reads no grid" in outcome.err
    assert "no effect" not in bench("train", "fpdt", "--set=t=0.5", "--set=micro_batch=4").err


def test_rows_that_are_one_run_say_so(workspace, bench):
    printed = bench("ablate", "--grid=fusion=false,true", "--grid=t=0.2,1").out
    note = "fusion=true t=1.0 is the same run as fusion=false t=0.2."
    assert note in printed
    assert len(re.findall(r"(?m) same run$", printed)) == 2
    assert "+0.00" not in printed
    for pattern in ("index.html", "*.md", "*.tex"):
        (page,) = workspace.glob(f"reports/sweeps/*/{pattern}")
        assert note in page.read_text()


def test_online_columns_use_their_own_references_or_say_what_is_missing(workspace, bench):
    (row,) = bench("ablate", "fpdt_table1", "--model", "fpdt", "--seeds=1", "--json").json
    assert (
        row["scores"]["CIDEr c5"]
        == bench("train", "fpdt", "--json").json["scores"]["test"]["CIDEr"]
    )
    assert row["scores"]["BLEU-1 c40"] > row["scores"]["BLEU-1 c5"]
    (workspace / "ablations/mine.yaml").write_text("extends: fpdt_table1\nsplit: val\n")
    assert "needs 40 references" in bench("ablate", "mine", "--model", "fpdt").out


@pytest.mark.long
@pytest.mark.parametrize("command", ["--help", "runs", "report"])
def test_reading_commands_do_not_import_torch(bench, command):
    bench("ablate", "--grid", "t=1")
    arguments = [sys.executable, "-X", "importtime", "-m", "bench", command]
    imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert " typer\n" in imports
    assert " torch\n" not in imports


@pytest.mark.long
def test_a_row_is_compared_with_its_own_control_at_each_point_of_a_grid(workspace, bench):
    def ablate(*rows):
        study = (
            f"title: T\nmodel: fpdt\nset: {{stage: xe, xe.epochs: 1}}\nrows: [{', '.join(rows)}]"
        )
        (workspace / "ablations/mine.yaml").write_text(study)
        return bench("ablate", "mine", "--grid=t=0.2,1", "--json")

    rows = ablate("{label: B, against: A, set: {seed: 1}}", "{label: A}").json
    assert [row["control"] for row in rows] == ["A t=0.2", "A t=1.0", None, None]
    for row, control in zip(rows[:2], rows[2:], strict=True):
        expected = row["scores"]["CIDEr"] - control["scores"]["CIDEr"]
        assert row["against_baseline"]["CIDEr"]["difference"] == pytest.approx(expected)
        assert control["against_baseline"] == {}

    assert "Unknown row in `against`" in ablate("{label: A}", "{label: B, against: C}").err
    assert "one other row" in ablate("{label: A}", "{label: B, against: B}").err
    assert "no `against`" in ablate("{label: A}", "{label: B, against: A, baseline: true}").err
