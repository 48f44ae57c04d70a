"""What a profile changes for studies alone."""

from itertools import chain

import pytest
import tiny
import torch
from ruamel.yaml import YAML
from test_training import TEXT

from bench.config.workspace import Workspace
from bench.errors import UserError
from bench.runs.runner import Runner
from bench.sweeps.ablation import plan_ablation
from bench.sweeps.preparation import feature_needs, study_specs
from bench.training.prior import start_at_word_frequencies

SCALE = {
    "main_seeds": 3,
    "ensembles": ["fpdt"],
    "set": {"data.train_images": 10, "stage": "xe", "xe": {"epochs": 2}},
    "models": {"fpdt": {"decoder_dim": 8}},
}


def scaled(workspace, scale=SCALE):
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    params["profiles"]["tiny"]["in_studies"] = scale
    yaml.dump(params, workspace / "params.yaml")
    return Runner(Workspace.open())


def sweep(runner, name, seeds=None, **typed):
    return plan_ablation(runner, name, None, seeds, {}, typed)


def test_the_order_is_profile_then_its_scale_then_the_study_then_the_command(workspace):
    runner = scaled(workspace)
    rows = [row.plans[0][0].spec for row in sweep(runner, "scst", **{"xe.epochs": 1}).rows]
    assert [spec.settings.stage for spec in rows] == ["xe", "scst", "xe", "scst"]
    assert [spec.value("decoder_dim") for spec in rows] == [16, 16, 8, 8]
    assert {(spec.value("data.train_images"), spec.value("xe.epochs")) for spec in rows} == {
        (10, 1)
    }


def test_the_headline_rows_are_those_of_bench_train(workspace):
    runner = scaled(workspace)
    trained = [[runner.plan(runner.spec(model, {}, {})).id] for model in ("cptr", "fpdt")]
    assert sweep(runner, "headline").runs == trained
    assert sweep(runner, "headline").rows[0].result.budget == (
        "Trained on 16 images. Epochs: 4 of XE, then 1 of SCST."
    )


def test_main_rows_get_more_seeds_unless_the_user_gives_a_number(workspace):
    runner = scaled(workspace)
    seeds = [
        [row.result.seeds for row in sweep(runner, "fpdt_threshold", n).rows] for n in (None, 2)
    ]
    assert seeds == [[1, 1, 3, 1, 1], [2] * 5]


def test_only_the_listed_ensembles_are_trained(workspace):
    rows = sweep(scaled(workspace), "fpdt_table3").rows
    assert [len(row.result.runs) for row in rows] == [0] * 6 + [4]
    with pytest.raises(UserError, match="Did you mean"):
        sweep(scaled(workspace, {"ensembles": ["fptd"]}), "fpdt_table3")


def test_every_table_says_what_its_rows_were_trained_with(workspace, bench):
    scaled(workspace)
    assert bench("ablate", "fpdt_threshold", "--set=xe.patience=null").status == 0
    for pattern in ("index.html", "*.md", "*.tex"):
        (page,) = workspace.glob(f"reports/sweeps/*/{pattern}")
        assert "Every model: Trained on 10 images. Epochs: 2 of XE." in page.read_text()
        assert "The mean of 3 seeds." in page.read_text()


def test_no_features_are_made_for_a_split_that_no_study_reads(runner):
    specs = study_specs(runner, {})
    needs = feature_needs((runner.plan(s), split) for split in specs for s in specs[split])
    plans = map(runner.plan, chain(*specs.values()))
    sizes = {p.spec.value("resolution"): p for p in plans if p.spec.model == "cptr"}
    splits = {size: set(needs[p.sources.keys(p.dataset)[0]]) for size, p in sizes.items()}
    assert splits == {32: {"train", "val"}, 48: {"train", "val", "test"}}


@pytest.mark.parametrize("name", tiny.MODELS.entries)
def test_the_prior_starts_a_model_at_the_word_frequencies(name):
    model, _ = tiny.build(name, len(TEXT.vocabulary))
    start_at_word_frequencies(model, TEXT)
    (bias,) = (weight for key, weight in model.named_parameters() if key.endswith("predict.bias"))
    words, numbers = 6 * (4 + 5 + 5) + len(bias), TEXT.vocabulary.numbers
    assert bias[numbers["red"]].exp().item() == pytest.approx((6 + 1) / words)
    assert bias.exp().sum().item() == pytest.approx(1)


def test_the_prior_refuses_a_model_with_no_known_output_layer():
    with pytest.raises(UserError, match="predict"):
        start_at_word_frequencies(torch.nn.Linear(2, len(TEXT.vocabulary)), TEXT)
