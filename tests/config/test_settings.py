import pytest

from bench.config.folding import Layer, Origin
from bench.config.overrides import parse_assignments
from bench.config.text import parse_json, parse_yaml
from bench.departures import Changed
from bench.errors import UserError
from bench.experiment.expand.settings import resolve
from bench.experiment.resources import Resources
from bench.store.workspace import Workspace
from tests.helpers.steps import departures_of

pytestmark = pytest.mark.usefixtures("workspace")


def spec(model, *typed, profile="demo", study=None):
    resources = Resources(Workspace.open(profile))
    return resolve(
        model,
        resources,
        given=[Layer(Origin("study", "a study"), study or {})],
        typed=parse_assignments(typed),
    )


def test_the_paper_profile_is_each_papers_recipe():
    cptr, fpdt = spec("cptr", profile="paper"), spec("fpdt", profile="paper")
    stated = {
        "pretrain": "vit21k+2012",
        "resolution": 384,
        "vit.frozen": False,
        "decoder_layers": 4,
        "decoder_dim": 768,
        "xe.batch_captions": 40,
        "scst.batch_images": 40,
        "scst.baseline": "greedy",
        "decode.beam": 3,
    }
    assert {name: cptr.value(name) for name in stated} == stated
    stated = {
        "t": 0.6,
        "encoder_layers": 3,
        "decoder_layers": 3,
        "decoder_dim": 512,
        "heads": 8,
        "memory_slots": 40,
        "dropout": 0.1,
        "xe.batch_captions": 50,
        "scst.baseline": "beam_mean",
        "scst.samples": 5,
        "decode.beam": 5,
    }
    assert {name: fpdt.value(name) for name in stated} == stated
    assert not [each for each in cptr.departures + fpdt.departures if isinstance(each, Changed)]


def test_a_study_gets_stand_ins_and_a_typed_value_is_literal():
    assert spec("cptr").value("resolution") == 64
    from_study = spec("cptr", study={"resolution": 224})
    assert (
        Changed(
            name="vit.resolution",
            value=48,
            recipe=224,
            origin="stand-in",
            place="params.yaml: profiles.demo.stand_ins",
        )
        in from_study.departures
    )
    assert spec("cptr", "resolution=224", study={"resolution": 384}).value("resolution") == 224


def test_departures_name_what_ran_and_nothing_else():
    departures = departures_of(spec("cptr", "pretrain=scratch", "seed=3", study={"stage": "xe"}))
    assert "The ViT is frozen, not trained end to end." in departures
    assert any("frozen random encoder" in text for text in departures)
    assert not [text for text in departures if text.startswith(("seed", "scst.", "stage"))]


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("xe.lr=1e-5", 1e-5),
        ("phases.xe.lr = 1E-5", 1e-5),
        ("t=1", 1.0),
        ("fusion=false", False),
        ("xe.decay=[[2, 0.5]]", [[2, 0.5]]),
        ("xe.patience=null", None),
        ("data.path=my: data #1/a=b.json", "my: data #1/a=b.json"),
        ("data.path=2014", "2014"),
    ],
)
def test_typed_values(typed, value):
    found = spec("fpdt", typed).value(typed.partition("=")[0].strip())
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("model", "typed", "message"),
    [
        ("cptr", "decoder_layer=1", "Did you mean 'decoder_layers'"),
        ("cptr", "lr=1e-4", "Did you mean xe.lr or scst.lr"),
        ("cptr", "t=0.5", "cptr has no setting 't'"),
        ("fpdt", "resolution=64", "fpdt has no setting 'resolution'"),
        ("cptr", "resolution=100", "not a multiple of the patch size 16"),
        ("cptr", "decoder_layers=0", "greater than or equal to 1"),
        ("cptr", "decoder_layers=true", "valid integer"),
        ("cptr", "decoder_dim=50", "not a multiple of head_dim"),
        ("cptr", "xe.lr=.nan", "finite"),
        ("cptr", "stage=sct", "not one of xe, scst"),
        ("cptr", "seed", "takes NAME=VALUE"),
        ("fpdt", "t=1.5", "less than or equal to 1"),
        ("fpdt", "scst.samples=1", "needs samples of 2 or more"),
        ("fpdt", "xe.batch_captions=12", "multiple of captions_per_image"),
        ("ftpd", "t=1", "Unknown model"),
    ],
)
def test_mistakes_are_named(model, typed, message):
    with pytest.raises(UserError, match=message):
        spec(model, typed)


def test_a_typo_in_a_profile_is_not_ignored(workspace):
    params = workspace / "params.yaml"
    params.write_text(params.read_text().replace("warmup_steps", "warmup_step"))
    with pytest.raises(UserError, match=r"params\.yaml: profiles\.demo: .*xe\.warmup_steps"):
        spec("cptr")


def test_yaml_runs_no_code_and_reads_no_environment(tmp_path):
    with pytest.raises(UserError, match="not valid YAML"):
        parse_yaml(f"a: !!python/object/apply:os.mkdir ['{tmp_path}/ran']", "file")
    assert not (tmp_path / "ran").exists()
    assert spec("cptr", "data.path={{$HOME:x}}").value("data.path") == "{{$HOME:x}}"


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_json, "[" * 100_000),
        (parse_yaml, "[" * 40 + "]" * 40),
        (parse_yaml, "&a [*a]"),
        (parse_yaml, "- &a0 [1]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))),
    ],
    ids=["deep JSON", "deep YAML", "YAML in itself", "YAML bomb"],
)
def test_absurd_files_meet_a_named_limit(parse, text):
    with pytest.raises(UserError, match="limit"):
        parse(text, "file")
