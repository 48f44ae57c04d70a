"""Mixed rewards, and a workspace's own rewards and losses."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from pycocoevalcap.bleu.bleu import Bleu as OfficialBleu
from pycocoevalcap.cider.cider import Cider as OfficialCider
from torch.testing import assert_close

import bench as package
from bench.config.overrides import parse_grid
from bench.data.vocabulary import pad_rows
from bench.errors import BenchError, UserError
from bench.experiment.expand.settings import resolve
from bench.features.inputs import collate
from bench.metrics.bleu import Bleu
from bench.training.gradients import Gradients
from bench.training.objectives import FurtherLoss, Item, objective_for
from bench.training.reward import MixedReward, TextReward
from tests.helpers import manual, tiny
from tests.helpers.steps import named
from tests.helpers.training import REFERENCES, TEXT, XE, scst

SAID = [
    "a red circle",
    "one red square here",
    "the square is blue",
    "a",
    "one green circle here",
    "",
]
CAPTIONS = pad_rows([TEXT.vocabulary.encode(text, 6) for text in SAID])[:, None]


def rewards(*others, photos=None, **changes):
    phase = scst("greedy", **changes)
    return MixedReward(phase, REFERENCES, TEXT.vocabulary, others, photos)(range(6), CAPTIONS)[:, 0]


def test_a_mix_is_the_weighted_sum_of_pycocoevalcaps_scores_of_each_caption():
    truth, said = dict(enumerate(REFERENCES)), {at: [text] for at, text in enumerate(SAID)}
    _, cider = OfficialCider().compute_score(truth, said)
    _, (_, bleu, _, _) = OfficialBleu(4).compute_score(truth, said, verbose=0)
    mix = {"reward": {"CIDEr": 2, "BLEU-2": 0.5}, "reward_end": False}
    found = rewards(TextReward("BLEU-2", 0.5, Bleu()), **mix)
    assert found == pytest.approx(2 * cider + 0.5 * np.array(bleu), abs=1e-6)
    assert rewards(reward_end=False) == pytest.approx(cider)
    assert rewards() != pytest.approx(cider, abs=0.01)


def test_a_metric_gets_its_photos_and_a_positive_weight_always_improves_it():
    class Named(package.Metric):
        needs_photos = True
        higher_is_better = False

        def per_image(self, candidates, references, photos):
            torch.rand(1)
            return [int(photo.stem) for photo in photos]

    term = TextReward("Named", 1.0, Named())
    state = torch.get_rng_state()
    found = rewards(term, photos=[Path(f"{n}.jpg") for n in range(6)], reward={"Named": 1})
    assert list(found) == [0, -1, -2, -3, -4, -5]
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(UserError, match="needs photos"):
        rewards(term, reward={"Named": 1})


@pytest.mark.parametrize("given", [[1.0], [float("nan")] * 6])
def test_a_reward_must_give_a_number_for_each_caption(given):
    class Wrong(package.Reward):
        def per_image(self, candidates, references):
            return given

    with pytest.raises(BenchError, match="Wrong must give a finite number"):
        rewards(TextReward("Wrong", 1.0, Wrong()))


class Again(package.Loss):
    def per_word(self, predicted):
        assert predicted.words[predicted.targets[0]] in TEXT.vocabulary.numbers
        return -predicted.log_probs.gather(1, predicted.targets[:, None])[:, 0]


def gradient(phase, losses, micro_batch=None):
    model, names = tiny.build("updown", len(TEXT.vocabulary))
    images = tiny.images(names, 5)
    batch = [Item(image, [0, 1 + image % 2]) for image in range(5)]
    gradients = Gradients(model, objective_for("xe", phase, TEXT, losses), micro_batch)
    loader = (collate([images[i] for i in part]) for part in gradients.images([batch]))
    gradients.accumulate(batch, loader, 0.0, seed=3)
    return model.predict.weight.grad


def test_the_cross_entropy_once_more_adds_its_weights_share_of_the_gradient():
    assert_close(gradient(XE, [FurtherLoss("Again", 0.5, Again())]), 1.5 * gradient(XE, []))


@pytest.mark.parametrize("phase", [XE, scst("greedy"), scst("greedy", mean_over="words")])
def test_a_further_loss_has_the_same_gradient_in_parts(phase):
    losses = [FurtherLoss("Again", 0.5, Again())]
    assert_close(gradient(phase, losses, micro_batch=2), gradient(phase, losses))
    assert not torch.allclose(gradient(phase, losses), gradient(phase, []))


@pytest.mark.parametrize(
    ("typed", "reward"),
    [
        ({"scst.reward": {"BLEU-4": 1}}, {"BLEU-4": 1}),
        ({"scst": {"reward": {"BLEU-4": 1}}}, {"BLEU-4": 1}),
        ({"scst.reward.BLEU-4": 0.5}, {"CIDEr": 1, "BLEU-4": 0.5}),
        (
            {"scst.reward.L.words": 6, "scst.reward.L": 2},
            {"CIDEr": 1, "L": {"weight": 2, "words": 6}},
        ),
    ],
)
def test_a_mapping_replaces_the_reward_and_a_dotted_name_changes_one_term(resources, typed, reward):
    assert resolve("fpdt", resources, typed=typed).settings.phases["scst"].reward == reward


def test_a_variant_that_adds_a_term_keeps_cider(workspace, bench):
    manual.save(workspace, "models/mine.yaml", "extends: fpdt\nscst.reward.BLEU-4: 0.5")
    assert bench("settings", "mine", "--json").json["scst.reward"]["value"] == {
        "CIDEr": 1,
        "BLEU-4": 0.5,
    }


def test_a_grid_keeps_the_commas_inside_a_value():
    assert parse_grid(["a={b: 1, c: 2}, [1,2],3"]) == {"a": ["{b: 1, c: 2}", "[1,2]", "3"]}


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ({"scst.reward.BLEU4": 1}, "Did you mean"),
        ({"scst.reward": {"CIDEr": 0}}, "weight is not 0"),
        ({"scst.reward": {"CIDEr": "high"}}, "a number for its weight"),
        ({"scst.reward.BLEU-4.n": 1}, "takes a weight and no settings"),
        ({"scst.reward.Length.wrds": 1}, "Did you mean"),
        ({"scst.reward.Length.words": "many"}, "valid integer"),
        ({"xe.losses.Absent": 1}, "Unknown loss"),
    ],
)
def test_a_wrong_term_is_refused_before_anything_trains(workspace, resources, typed, words):
    manual.save(workspace, "rewards/length.py")
    with pytest.raises(UserError, match=words):
        named(resources, "fpdt", typed)


def test_a_term_is_in_the_key_of_its_own_phase_alone(workspace, resources):
    manual.save(workspace, "rewards/length.py")

    def keys(**typed):
        return tuple(
            named(
                resources, "fpdt", {f"scst.reward.{name}": v for name, v in typed.items()}
            ).checkpoints.values()
        )

    plain = keys()
    assert keys(Length=0) == plain
    assert keys(Length=1) == keys(Length={"words": 10})
    found = {plain, keys(Length=1), keys(Length=2), keys(Length={"words": 5}), keys(CIDEr=2)}
    manual.save(
        workspace, "rewards/length.py", manual.FILES["rewards/length.py"].replace("-abs", "abs")
    )
    found.add(keys(Length=1))
    assert [len(set(phase)) for phase in zip(*found, strict=True)] == [1, 6]


@pytest.mark.long
def test_a_sweep_over_a_terms_weight_trains_xe_once_and_its_export_has_the_code(workspace, bench):
    for name in ("rewards/length.py", "losses/confidence.py"):
        manual.save(workspace, name)
    sweep = ["--grid=scst.reward.Length=0,5", "--set=scst.reward.METEOR=1", "--set=stage=scst"]
    done = bench("ablate", "--model=fpdt", *sweep, "--set=scst.losses.Confidence=0.1", "--json")
    assert [row["settings"] for row in done.json] == [{"scst.reward.Length": n} for n in (0, 5)]
    assert (done.err.count("xe epoch 1:"), done.err.count("scst epoch 1:")) == (1, 2)
    assert ", Confidence -" in done.err

    assert bench("export", done.json[1]["run"]).status == 0
    with ZipFile("runs.zip") as archive:
        assert {"code/rewards/length.py", "code/losses/confidence.py"} <= set(archive.namelist())


def test_a_cosine_that_never_begins_and_empty_captions_are_named(workspace, bench, monkeypatch):
    monkeypatch.setattr("bench.data.vocabulary.Vocabulary.decode", lambda *words: "")
    typed = ["stage=xe", "xe.schedule=cosine", "xe.epochs=1", "xe.warmup_steps=50"]
    said = bench("train", "fpdt", *(f"--set={each}" for each in typed)).err
    assert "so the cosine never begins" in said
    assert "6 captions of the val split have no words" in said
