"""A pretrained captioner as a row. `.ci/ship` runs the manual's SmolVLM."""

import pytest
import torch
import transformers
from PIL import Image

import bench as api
from bench.experiment.execute import pretrained
from bench.experiment.results import StudyResult
from bench.store.records import load_predictions
from tests.extension.manual import save

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "blue", "circle", "square"]


@pytest.fixture
def blip(workspace):
    tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)})
    photos = transformers.BlipImageProcessor(size={"height": 16, "width": 16})
    processor = transformers.BlipProcessor(photos, tokenizer)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "initializer_range": 1.0}
    ends = {"bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3, "pad_token_id": 0}
    config = transformers.BlipConfig(
        text_config=sizes | ends | {"vocab_size": len(WORDS), "encoder_hidden_size": 16},
        vision_config=sizes | {"image_size": 16, "patch_size": 8},
    )
    torch.manual_seed(1)
    model = transformers.BlipForConditionalGeneration(config).eval()
    model.save_pretrained(workspace / "blip")
    processor.save_pretrained(workspace / "blip")
    return model, processor


def sweep_with(workspace, captioner):
    save(workspace, "ablations/theirs.yaml", f"title: T\nrows: [{{captioner: {captioner}}}]")
    sweep = api.ablate("theirs")
    return sweep, StudyResult.load(sweep.page.with_name("result.json")).rows[0]


def test_its_captions_are_the_librarys_and_are_stored_with_their_settings(resources, blip):
    model, processor = blip
    workspace = resources.workspace.root
    sweep, row = sweep_with(workspace, "{model: blip, prompt: a red, beam: 2, max_tokens: 5}")
    stored = load_predictions(resources.store, row.predictions[0])

    dataset = resources.dataset(resources.workspace.profile.data)
    for place in dataset.rows("val"):
        given = processor(Image.open(dataset.photos[place]), "a red", return_tensors="pt")
        tokens = model.generate(**given, num_beams=2, max_new_tokens=5)[0]
        expected = processor.decode(tokens, skip_special_tokens=True)
        assert stored.captions[dataset.ids[place]] == expected
    assert (stored.captioner["prompt"], stored.captioner["generation"]["num_beams"]) == ("a red", 2)
    page = sweep.page.read_text()
    assert "may have seen these images" in page
    assert "the prompt “a red”, a beam of 2 and at most 5 tokens" in page

    assert not sweep.json[0]["cached"]
    (workspace / "blip").rename(workspace / "moved")
    again, same = sweep_with(workspace, "{model: moved, prompt: a red, beam: 2, max_tokens: 5}")
    assert (again.json[0]["cached"], same.predictions) == (True, row.predictions)
    assert sweep_with(workspace, "moved")[1].predictions != row.predictions


def test_a_stopped_captioner_goes_on_where_it_was(workspace, blip, monkeypatch):
    seen = []

    def caption(self, photo):
        seen.append(photo)
        if len(seen) == 5:
            raise OSError("stopped")
        return photo.stem

    monkeypatch.setattr(pretrained, "_SAVE_EVERY", 2)
    monkeypatch.setattr(pretrained._Captioner, "caption", caption)
    sweep, row = sweep_with(workspace, "blip")
    assert (sweep.failures[0].cause, row.measured[""].missing) == ("stopped", "failed")
    assert not sweep_with(workspace, "blip")[0].failures
    assert (len(seen), len(set(seen))) == (7, 6)


def test_a_misspelt_option_of_the_processor_is_refused(workspace, blip):
    sweep, _ = sweep_with(workspace, "{model: blip, processor: {do_resise: false}}")
    assert "has no option 'do_resise'" in sweep.failures[0].cause
