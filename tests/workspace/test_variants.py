"""A variant is a few lines."""

import shutil

import pytest

import bench as api
from bench.experiment.expand.settings import resolve
from bench.experiment.resources import Resources
from bench.store.workspace import Workspace
from bench.workspace.models import BUILT_IN
from tests.helpers.manual import save


def settings_of(model, profile, **options):
    with Resources(Workspace.open(profile)) as resources:
        return resolve(model, resources, **options).settings


@pytest.mark.parametrize("profile", ["tiny", "demo", "flickr8k", "paper"])
def test_a_variant_is_its_parent_in_every_profile_but_for_its_own_lines(workspace, profile):
    save(workspace, "models/wide.yaml", "extends: cptr\ndecoder_dim: 256\nxe: {lr: 0.5}")
    save(workspace, "models/wider.yaml", "extends: wide\nresolution: 32\nxe.label_smoothing: 0.1")
    typed = {"decoder_dim": 256, "xe.lr": 0.5, "resolution": 32, "xe.label_smoothing": 0.1}
    for scaled in (False, True):
        expected = settings_of("cptr", profile, scaled=scaled, typed=typed)
        assert settings_of("wider", profile, scaled=scaled) == expected


def test_the_manuals_variant_shares_its_parents_runs_and_study_settings(workspace):
    save(workspace, "models/shallow.yaml")
    parent = api.ablate(grid={"decoder_layers": [1]}, settings={"xe.epochs": 1})
    variant = api.ablate(model="shallow", seeds=1, settings={"xe.epochs": 1})
    assert variant.table["run"].tolist() == parent.table["run"].tolist()
    assert "shallow is cptr with decoder_layers = 1." in variant.page.read_text()


def test_a_variants_own_value_beats_what_a_study_sets_for_its_parent(workspace):
    save(workspace, "models/sharp.yaml", "extends: cptr\nresolution: 48")
    sweep = api.ablate(model="sharp", seeds=1, settings={"xe.epochs": 1})
    assert api.results()["vit.resolution"].tolist() == [48]
    assert not sweep.failures


@pytest.mark.long
def test_the_manuals_subclass_trains_at_the_profiles_size(workspace, bench):
    save(workspace, "models/gated.py")
    save(workspace, "models/gated.yaml")
    plain = api.train("cptr", settings={"stage": "xe", "xe.epochs": 1}).run
    gated = api.train("gated", settings={"stage": "xe", "xe.epochs": 1}).run
    first, second = api.costs([plain, gated])["parameters"]
    assert second - first == 768


def test_a_copied_recipe_that_the_profile_does_not_resize_is_warned_of(workspace, bench):
    shutil.copy(BUILT_IN / "fpdt.yaml", workspace / "models/copy.yaml")
    (workspace / "models/copy.py").write_text(
        "from bench.zoo.fpdt import Fpdt\nclass Copy(Fpdt): pass"
    )
    small = ["--set=decoder_dim=8", "--set=xe.epochs=1", "--set=stage=xe"]
    assert "write `extends: fpdt`" in bench("train", "copy", *small).err


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("extends: cptrr", "Did you mean 'cptr'"),
        ("extends: mine", "extends itself"),
        ("extends: cptr\ndecoder_layer: 1", "decoder_layer"),
        ("decoder_layers: 1", "`extends: cptr`"),
    ],
)
def test_a_wrong_variant_is_refused(workspace, recipe, message):
    save(workspace, "models/mine.yaml", recipe)
    with pytest.raises(api.UserError, match=message):
        api.train("mine")


def test_a_variants_footnote_has_the_value_that_each_row_ran(workspace):
    (workspace / "models/deep.yaml").write_text("extends: fpdt\ndecoder_layers: 2\n")
    sweep = api.ablate(model="deep", grid={"decoder_layers": [1, 3]}, settings={"xe.epochs": 1})
    page = sweep.page.read_text()
    said = [f"deep is fpdt with decoder_layers = {layers}" in page for layers in (1, 2, 3)]
    assert (said, "Every model: deep is" in page) == ([True, False, True], False)


def test_a_run_whose_model_is_missing_is_not_called_older(workspace, bench):
    (workspace / "models/deep.yaml").write_text("extends: fpdt\ndecoder_layers: 2\n")
    bench("train", "deep", "--set=stage=xe", "--set=xe.epochs=1")
    (workspace / "models/deep.yaml").unlink()
    listed = bench("runs").out
    assert ("older revision" in listed, "lacks its model" in listed) == (False, True)
