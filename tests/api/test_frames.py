"""Results where the user is: DataFrames, and a search's last word."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import bench as api
from bench.evidence.facts import Difference
from bench.reporting.terminal import search_conclusion


@pytest.mark.long
def test_the_frames_agree_with_the_runs_own_scores(workspace):
    sweep = api.ablate(seeds=2, settings={"xe.epochs": 2})
    images = api.captions(sweep.table["run"])
    assert len(images) == 2 * 6
    assert images["CIDEr"].mean() == pytest.approx(sweep.table["CIDEr"][0])
    one = images.iloc[0]
    alone = api.score({1: one["caption"]}, {1: one["references"]}).scores
    for metric in ("BLEU-1", "METEOR", "ROUGE-L"):
        assert one[metric] == pytest.approx(alone[metric])

    curves = api.curves(sweep.table["run"])
    assert curves[["seed", "epoch", "kept"]].values.tolist() == [
        [seed, epoch, epoch == 2] for seed in (0, 1) for epoch in (1, 2)
    ]
    assert (api.costs(one["run"][:6])[["epochs", "precision"]].values.tolist()) == [[2, "float32"]]
    with pytest.raises(api.UserError, match="has no test captions yet"):
        api.captions(one["run"], split="test")


@pytest.mark.parametrize(
    ("figures", "lower_is_better", "words"),
    [
        ((2, 1, 3), [], "Train the winner"),
        ((2, -1, 5), [], "may be chance"),
        ((-2, -5, 1), [], "Keep the default"),
        ((0, 0, 0), [], "Keep the default"),
        ((2, 1, 3), ["CIDEr"], "Keep the default"),
        ((-2, -3, -1), ["CIDEr"], "Train the winner"),
    ],
)
def test_a_search_recommends_its_winner_only_if_it_held(figures, lower_is_better, words):
    gain = Difference(**dict(zip(("difference", "low", "high"), figures, strict=True)), p=0.5)
    result = SimpleNamespace(metric="CIDEr", lower_is_better=lower_is_better)
    text = search_conclusion(gain, result, Path("best.yaml"))
    assert words in text
    assert ("Train the winner" in text) == (words == "Train the winner")
