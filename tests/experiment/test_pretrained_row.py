"""A pretrained captioner as a row. `.ci/ship` runs the manual's SmolVLM."""

import json
import shutil

import pytest
import tokenizers
import torch
import transformers
from PIL import Image

import bench as api
from bench.experiment.captioners import captioner_settings
from bench.experiment.execute import pretrained
from bench.experiment.study import CaptionerSettings, Row
from bench.experiment.table import StudyResult
from bench.store.records import load_predictions
from tests.helpers.manual import save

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
    stored = load_predictions(resources.store, row.captions[0])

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
    assert (again.json[0]["cached"], same.captions) == (True, row.captions)
    assert sweep_with(workspace, "moved")[1].captions != row.captions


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
    assert (sweep.failures[0].cause, row.scorings[""].missing) == ("stopped", "failed")
    assert not sweep_with(workspace, "blip")[0].failures
    assert (len(seen), len(set(seen))) == (7, 6)


def test_a_misspelt_option_of_the_processor_is_refused(workspace, blip):
    sweep, _ = sweep_with(workspace, "{model: blip, processor: {do_resise: false}}")
    assert "has no option 'do_resise'" in sweep.failures[0].cause


@pytest.mark.parametrize("name", ["tokenizer.json", "special_tokens_map.json"])
def test_every_file_that_is_read_is_in_the_key(workspace, blip, name):
    before = sweep_with(workspace, "blip")[1].captions
    file = workspace / "blip" / name
    file.write_text(file.read_text().replace('"red"', '"pink"') if file.exists() else "{}")
    assert sweep_with(workspace, "blip")[1].captions != before


def test_the_hubs_commit_is_named_and_recorded(resources, blip, monkeypatch):
    workspace = resources.workspace.root
    commit = "ab" * 20
    shutil.copytree(workspace / "blip", workspace / f"hub/models--someone--blip/snapshots/{commit}")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(workspace / "hub"))
    sweep, row = sweep_with(workspace, f"someone/blip@{commit}")
    assert load_predictions(resources.store, row.captions[0]).captioner["commit"] == commit
    assert f"commit {commit}" in sweep.page.read_text()


def test_a_captioners_markers_are_a_doubt(workspace, blip, monkeypatch):
    monkeypatch.setattr(pretrained._Captioner, "caption", lambda *_: "<think>hm</think> a square")
    with pytest.raises(api.UserError, match="hold markers"):
        sweep_with(workspace, "blip")
    assert sweep_with(workspace, "blip, as_is: true")[1].scorings[""].signature.endswith("|as-is")


TEXT = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
VISION = TEXT | {"image_size": 16, "patch_size": 8}


def word_tokenizer(template):
    words = ["<pad>", "<unk>", "<s>", "</s>", "<image>", "a", "red", "blue", "caption", "en"]
    backend = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "<unk>")
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", 2), ("</s>", 3)]
    )
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, extra_special_tokens={"image_token": "<image>"}, **special
    )


def tiny_captioner(kind):
    """Return a random model of a kind, and its processor."""
    photos = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    text = TEXT | {"vocab_size": 1200, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
    if kind == "git":
        config = transformers.GitConfig(
            vision_config=VISION, vocab_size=10, bos_token_id=2, eos_token_id=3, **TEXT
        )
        processor = transformers.GitProcessor(photos, word_tokenizer("<s> $A </s>"))
    elif kind == "paligemma":
        config = transformers.PaliGemmaConfig(
            vision_config=VISION,
            text_config=text,
            image_token_index=4,
            projection_dim=16,
            hidden_size=16,
        )
        photos.image_seq_length = 4
        processor = transformers.PaliGemmaProcessor(photos, word_tokenizer("$A"))
    else:
        config = transformers.LlavaConfig(
            vision_config=VISION, text_config=text, image_token_index=4, vision_feature_layer=-1
        )
        template = "{{ bos_token }} <image> {{ messages[0].content[1].text }}"
        processor = transformers.LlavaProcessor(
            photos, word_tokenizer("<s> $A"), 8, "default", template, num_additional_image_tokens=1
        )
    return transformers.AutoModelForImageTextToText.from_config(config), processor


@pytest.mark.parametrize(
    ("kind", "prompt", "fed", "caption"),
    [
        ("git", "a red", "<s> a red", "a red blue"),
        ("paligemma", None, "<s> caption en", "blue"),
        ("llava", "a red", "<s> a red", "blue"),
        ("llava with its template in processor_config.json", "a red", "<s> a red", "blue"),
    ],
)
def test_each_kind_of_captioner_gets_its_prompt_as_it_expects(tmp_path, kind, prompt, fed, caption):
    for part in tiny_captioner(kind):
        part.save_pretrained(tmp_path)
    if "processor_config" in kind:
        template = tmp_path / "chat_template.jinja"
        config = json.loads((tmp_path / "processor_config.json").read_text())
        config["chat_template"] = template.read_text()
        (tmp_path / "processor_config.json").write_text(json.dumps(config))
        template.unlink()
    Image.new("RGB", (16, 16), "red").save(tmp_path / "photo.png")
    settings = captioner_settings(Row(captioner={"model": str(tmp_path), "prompt": prompt}))
    captioner = pretrained._Captioner(settings, torch.float32)
    generate = captioner._model.generate
    seen = []

    def saying_blue(**given):
        seen.append(
            captioner._processor.decode([n for n in given["input_ids"][0].tolist() if n != 4])
        )
        tokens = generate(**given | {"max_new_tokens": 1})
        tokens[0, -1] = 7
        return tokens

    captioner._model.generate = saying_blue
    assert (captioner.caption(tmp_path / "photo.png"), seen) == (caption, [fed])


@pytest.mark.parametrize("prompt", [None, "a red"])
def test_a_vision_encoder_with_any_decoder_captions(tmp_path, prompt):
    encoder = transformers.ViTConfig(**VISION)
    decoder = transformers.GPT2Config(vocab_size=10, n_embd=16, n_layer=1, n_head=2)
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    model = transformers.VisionEncoderDecoderModel(config)
    model.generation_config.update(decoder_start_token_id=2, suppress_tokens=[0, 1, 2, 3, 4])
    photos = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    for part in (model, photos, word_tokenizer("$A")):
        part.save_pretrained(tmp_path)
    Image.new("RGB", (16, 16), "red").save(tmp_path / "photo.png")

    settings = CaptionerSettings(model=str(tmp_path), prompt=prompt, max_tokens=3)
    words = pretrained._Captioner(settings, torch.float32).caption(tmp_path / "photo.png").split()
    assert words[:-3] == (prompt or "").split()
    assert len(words) >= 3
