"""What a profile changes for studies alone."""

import pytest
import torch
from ruamel.yaml import YAML

from bench.errors import UserError
from bench.experiment.expand.ablation import Ablation, expand_ablation
from bench.experiment.inputs import feature_needs
from bench.experiment.resources import Resources
from bench.reporting.wording import budget_text
from bench.store.workspace import Workspace
from bench.training.objectives import start_at_word_frequencies
from tests.helpers import tiny
from tests.helpers.steps import expanded, inputs_of, named
from tests.helpers.training import TEXT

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
    return Resources(Workspace.open())


def sweep(resources, name, seeds=None, **typed):
    return expand_ablation(Ablation(name, None, {}, False, seeds, typed), resources)


def test_the_order_is_profile_then_its_scale_then_the_study_then_the_command(workspace):
    resources = scaled(workspace)
    by_row = sweep(resources, "scst", **{"xe.epochs": 1}).seeds
    rows = [seeds[0].runs[0].settings for seeds in by_row]
    assert [row.stage for row in rows] == ["xe", "scst", "xe", "scst"]
    assert [row.model["decoder_dim"] for row in rows] == [16, 16, 8, 8]
    assert {(row.data.train_images, row.phases["xe"].epochs) for row in rows} == {(10, 1)}


def test_the_headline_rows_are_those_of_bench_train(workspace):
    resources = scaled(workspace)
    trained = [[named(resources, model).id] for model in ("cptr", "fpdt")]
    assert [row.runs for row in sweep(resources, "headline").outline.rows] == trained
    assert budget_text(sweep(resources, "headline").outline.rows[0].budget) == (
        "Trained on 16 images. Epochs: 4 of XE, then 1 of SCST."
    )


def test_main_rows_get_more_seeds_unless_the_user_gives_a_number(workspace):
    resources = scaled(workspace)
    seeds = [
        [row.seeds for row in sweep(resources, "cptr_table2", n).outline.rows] for n in (None, 2)
    ]
    assert seeds == [[1] * 10 + [3], [2] * 11]


def test_the_profiles_seeds_are_for_scaled_studies_that_give_no_number(workspace):
    resources = scaled(workspace, SCALE | {"seeds": 2})

    def seeds(study, typed=None):
        return [row.seeds for row in sweep(resources, study, typed).outline.rows]

    assert seeds("cptr_table2") == [2] * 10 + [3]
    assert seeds("fpdt_table2") == [2] * 9 + [8]  # those of its two ensembles
    assert seeds("fpdt_table2", 1) == [1] * 10
    assert seeds("learning_rates") == [1] * 18
    assert seeds("headline") == [1, 1]


def test_only_the_listed_ensembles_are_trained(workspace):
    rows = sweep(scaled(workspace), "fpdt_table3").outline.rows
    assert [len(row.runs) for row in rows] == [0] * 6 + [4]
    with pytest.raises(UserError, match="Did you mean"):
        sweep(scaled(workspace, {"ensembles": ["fptd"]}), "fpdt_table3")


@pytest.mark.long
def test_every_table_says_what_its_rows_were_trained_with(workspace, bench):
    scaled(workspace)
    assert bench("ablate", "fpdt_threshold", "--set=xe.patience=null").status == 0
    for pattern in ("index.html", "*.md", "*.tex"):
        (page,) = workspace.glob(f"reports/sweeps/*/{pattern}")
        assert "Trained on 10 images. Epochs: 2 of XE." in page.read_text()
        assert "Each row is the mean of 3 seeds." in page.read_text()


def test_no_features_are_made_for_a_split_that_no_study_reads(resources):
    studies = resources.workspace.params.studies
    wanted = [each for study in studies for each in expanded(resources, study).wanted]
    needs = feature_needs([(each.runs[0], each.split) for each in wanted], resources)
    runs = [each.runs[0] for each in wanted if each.runs[0].model == "cptr"]
    sizes = {run.settings.vit.resolution: inputs_of(run, resources) for run in runs}
    splits = {size: set(needs[i.sources.keys(i.dataset)[0]]) for size, i in sizes.items()}
    assert splits == {32: {"train", "val"}, 48: {"train", "val", "test"}}


@pytest.mark.parametrize("name", sorted(tiny.MODELS.entries.keys() - {"clipcap"}))
def test_the_prior_starts_a_model_at_the_word_frequencies(name):
    model, _ = tiny.build(name, len(TEXT.vocabulary), **tiny.AS_RELEASED.get(name, {}))
    start_at_word_frequencies(model, TEXT)
    (bias,) = (weight for key, weight in model.named_parameters() if key.endswith("predict.bias"))
    words, numbers = 6 * (4 + 5 + 5) + len(bias), TEXT.vocabulary.numbers
    assert bias[numbers["red"]].exp().item() == pytest.approx((6 + 1) / words)
    assert bias.exp().sum().item() == pytest.approx(1)


def test_the_prior_refuses_an_output_layer_without_a_bias():
    model = torch.nn.ModuleDict({"predict": torch.nn.Linear(2, len(TEXT.vocabulary), bias=False)})
    with pytest.raises(UserError, match="needs a bias"):
        start_at_word_frequencies(model, TEXT)


def test_the_prior_refuses_a_model_with_no_known_output_layer():
    with pytest.raises(UserError, match="predict"):
        start_at_word_frequencies(torch.nn.Linear(2, len(TEXT.vocabulary)), TEXT)
