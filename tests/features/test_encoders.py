"""Any encoder by its name: its tokens are those that its own library gives."""

import json
import shutil
from dataclasses import replace

import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close

import bench as api
from bench.config.settings import VIT_SOURCES, VitSettings
from bench.data.images import square_pixels
from bench.errors import UserError
from bench.features.hub import hub_file
from bench.features.vit import Vit, VitFacts

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
SMALL |= {"intermediate_size": 32, "patch_size": 8}
MEAN = [0.4, 0.3, 0.2]
DEVIATION = [0.2, 0.3, 0.4]


def vit(pretrain, resolution=224, **more):
    return Vit(VitSettings(pretrain=str(pretrain), resolution=resolution, **more))


def random_pixels(side):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (2, 3, side, side), dtype=torch.uint8, generator=generator)


def scaled(pixels, mean=MEAN, deviation=DEVIATION):
    return (pixels / 255 - torch.tensor(mean)[:, None, None]) / torch.tensor(deviation)[
        :, None, None
    ]


def saved(folder, kind, **sizes):
    """Save a small random model of transformers, with a scale that is nobody's default."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL | sizes)
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    transformers.ViTImageProcessor(image_mean=MEAN, image_std=DEVIATION).save_pretrained(folder)
    return model


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["facebook/dinov2-small", "google/siglip-base-patch16-224", "facebook/vit-mae-base"]
)
@torch.no_grad()
def test_a_hub_encoders_tokens_are_its_librarys_on_a_real_photo(name, real_data):
    photo = min((real_data / "coco_small/val2017").iterdir())
    pixels = torch.from_numpy(square_pixels(photo, 224))
    ours = vit(name).build().eval()(pixels[None])[0]

    processor = transformers.AutoImageProcessor.from_pretrained(name)
    picture = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    given = processor(picture, do_resize=False, do_center_crop=False, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name).eval()
    if "mae" in name:
        model.config.mask_ratio = 0.0
        output = model(**given)  # in a random order, which it also returns
        theirs = output.last_hidden_state[0, 1:][output.ids_restore[0]]
    elif "siglip" in name:
        theirs = model.vision_model(**given).last_hidden_state[0]
    else:
        theirs = model(**given).last_hidden_state[0, 1:]
    print(name, "differs by", (ours - theirs).abs().max().item())
    assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "sizes", "prefix"),
    [
        ("vit", {}, 1),
        ("deit", {}, 2),
        ("dinov2_with_registers", {"num_register_tokens": 3}, 4),
        ("dinov3_vit", {"num_register_tokens": 4}, 5),
        ("siglip_vision_model", {}, 0),
    ],
)
@torch.no_grad()
def test_a_folder_gives_its_own_scale_and_prefix_tokens(kind, sizes, prefix, tmp_path):
    model = saved(tmp_path, kind, **sizes)
    pixels = random_pixels(32)
    expected = model(scaled(pixels)).last_hidden_state[:, prefix:]
    for path in (tmp_path, tmp_path / "model.safetensors"):
        assert_close(vit(path, 32).build()(pixels), expected, atol=1e-4, rtol=0)
    assert vit(tmp_path, 48).build()(random_pixels(48)).shape == (2, 36, 16)


@pytest.mark.parametrize(
    "name", ["vit_small_patch16_dinov3.lvd1689m", "eva02_tiny_patch14_224.mim_in22k"]
)
@torch.no_grad()
def test_timms_other_transformers_load_by_name(name, tmp_path, monkeypatch):
    original = timm.create_model(name).eval()
    save_file(original.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr("bench.features.hub.hub_file", lambda _: tmp_path / "model.safetensors")

    config = original.pretrained_cfg
    side = config["input_size"][-1]
    pixels = random_pixels(side)[:1]
    tokens = original.forward_features(scaled(pixels, config["mean"], config["std"]))
    tokens = original.fc_norm(tokens)  # EVA-02's only final norm. DINOv3 has none here.
    ours = vit(f"timm/{name}", side).build().eval()(pixels)
    assert_close(ours, tokens[:, original.num_prefix_tokens :], atol=1e-4, rtol=0)
    assert vit(name, 112).build().eval()(random_pixels(112)).shape[1] in (49, 64)


@torch.no_grad()
def test_a_folder_of_timms_gives_its_own_scale(tmp_path):
    original = timm.create_model("test_vit.r160_in1k").eval()
    original.pretrained_cfg |= {"mean": MEAN, "std": DEVIATION}
    timm.models._hub.save_for_hf(original, tmp_path, safe_serialization=True)
    pixels = random_pixels(160)
    expected = original.forward_features(scaled(pixels))[:, 1:]
    assert_close(vit(tmp_path, 160).build().eval()(pixels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("library", ["timm", "transformers"])
@torch.no_grad()
def test_a_random_encoder_has_the_architecture_and_none_of_the_weights(library, tmp_path):
    if library == "timm":
        original = timm.create_model("test_vit.r160_in1k")
        timm.models._hub.save_for_hf(original, tmp_path, safe_serialization=True)
    else:
        saved(tmp_path, "vit")
    pretrained, random = (vit(tmp_path, 32, random=each) for each in (False, True))
    assert pretrained.identity() | {"random": True} == random.identity() != pretrained.identity()

    theirs, ours = pretrained.build().state_dict(), random.build().state_dict()
    assert {k: v.shape for k, v in ours.items()} == {k: v.shape for k, v in theirs.items()}
    matrices = [name for name, value in ours.items() if value.ndim == 2]
    assert matrices
    assert not any(torch.equal(ours[name], theirs[name]) for name in matrices)

    # Frozen, it is one encoder for all seeds, since they share its stored output.
    pixels = random_pixels(32)
    first, second = (random.frozen(torch.device("cpu"))(pixels) for _ in range(2))
    assert torch.equal(first, second)


def test_a_papers_source_by_its_hub_id_has_the_same_key():
    assert vit(VIT_SOURCES["vit21k+2012"]).identity() == vit("vit21k+2012").identity()


def test_weights_from_a_path_never_get_a_scale_in_silence(tmp_path):
    original = hub_file(VIT_SOURCES["vit21k+2012"])
    (tmp_path / "model.safetensors").symlink_to(original)
    assert vit(tmp_path).identity() == vit("vit21k+2012").identity()
    assert vit(tmp_path).facts() == VitFacts(bare_weights=True)

    shutil.copy(hub_file(VIT_SOURCES["vit21k+2012"], "config.json"), tmp_path)
    scale = {
        "image_mean": MEAN,
        "image_std": DEVIATION,
        "image_processor_type": "ViTImageProcessor",
    }
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(scale))
    assert vit(tmp_path).identity() != vit("vit21k+2012").identity()
    assert vit(tmp_path).facts() == VitFacts()
    # A run that the first release trained with this folder still reads it as it did.
    assert Vit(vit(tmp_path).settings, True).identity() == vit("vit21k+2012").identity()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("preprocessor_config.json", "how its pixels are scaled"),
        ("model.safetensors", "all its weights"),
        ("config.json", "name its folder, which needs a config.json"),
    ],
)
def test_a_folder_that_lacks_a_file_is_refused(damage, message, tmp_path):
    saved(tmp_path, "dinov2")
    (tmp_path / damage).unlink()
    with pytest.raises(UserError, match=message):
        vit(tmp_path, 32).build()


def test_missing_weights_are_not_made_up(tmp_path):
    saved(tmp_path, "dinov2")
    config = json.loads((tmp_path / "config.json").read_text())
    deeper = {name: config[name] for name in SMALL if name in config} | {"num_hidden_layers": 2}
    transformers.Dinov2Config(**deeper).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="lacks weights of its encoder"):
        vit(tmp_path, 32).build()


def test_weights_of_another_shape_are_not_made_up(tmp_path):
    saved(tmp_path, "dinov2")
    config = json.loads((tmp_path / "config.json").read_text())
    config["mlp_ratio"] += 1
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"do not fit its config\.json: .*mlp"):
        vit(tmp_path, 32).build()


@pytest.mark.parametrize("frozen", [True, False])
def test_a_grid_of_encoders_runs_frozen_or_trained_at_whole_patches(frozen, workspace):
    saved(workspace / "mae", "vit_mae")
    saved(workspace / "dino", "dinov2", patch_size=14, image_size=28)
    settings = {"vit.frozen": frozen, "xe.epochs": 1, "activation_checkpointing": True}
    sweep = api.ablate(grid={"pretrain": ["mae", "./dino"]}, settings=settings)
    assert not sweep.failures
    assert "The encoder runs at 28 px" in sweep.page.read_text()
    photo = next(workspace.glob(".store/local/demo/*/*.png"))
    for run in sweep.table["run"]:
        assert len(api.load_run(run).caption(photo)) == 1


@pytest.mark.parametrize(("kind", "has_dropout"), [("vit", True), ("dinov2", False)])
def test_a_trained_dino_takes_no_dropout_and_says_so(kind, has_dropout, tmp_path):
    saved(tmp_path, kind)
    trained = Vit(VitSettings(pretrain=str(tmp_path), resolution=32, frozen=False, dropout=0.1))
    encoder = trained.build().train()
    pixels = random_pixels(32)
    assert torch.equal(encoder(pixels), encoder(pixels)) != has_dropout
    assert trained.facts() == VitFacts(ignores_dropout=not has_dropout)


@pytest.mark.parametrize(
    ("kind", "sizes", "norm"),
    [("clip_vision_model", {}, "post_layernorm"), ("beit", {}, "pooler.layernorm")],
)
@torch.no_grad()
def test_every_token_gets_a_final_norm_that_follows_the_pooling(kind, sizes, norm, tmp_path):
    model = saved(tmp_path, kind, **sizes)
    (late,) = (part for name, part in model.named_modules() if name.endswith(norm))
    late.weight.uniform_(0.5, 2)
    model.save_pretrained(tmp_path)
    pixels = random_pixels(32)
    tokens = model(scaled(pixels)).last_hidden_state[:, 1:]

    encoder = vit(tmp_path, 32)
    assert_close(encoder.build().eval()(pixels), late(tokens), atol=1e-4, rtol=0)

    # A run that was trained without it goes on without, under its own identity.
    older = replace(encoder, lacked_late_norm=True)
    assert_close(older.build().eval()(pixels), tokens, atol=1e-4, rtol=0)
    assert older.identity() | {"late_norm": True} == encoder.identity() != older.identity()


def test_a_vit_whose_timm_configuration_names_googles_format_loads(tmp_path, monkeypatch):
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    original = timm.create_model(name)
    save_file(original.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(
        "bench.features.hub._cached_copy", lambda *_: tmp_path / "model.safetensors"
    )
    assert_close(vit(name).build().vit.pos_embed, original.pos_embed)
