"""How well each metric agrees with the experts' ratings of Flickr8k-Expert (Hodosh et al., 2013).

python -m benchmarks.agreement RATINGS FLICKR8K [--corenlp DIR --java PATH] [--model HUB_ID]
"""

from contextlib import closing
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from scipy.stats import kendalltau

from bench.config.settings import Precision, SpiceSettings
from bench.data.tokenizer import tokenize_groups
from bench.launch.device import autocast, default_device
from bench.metrics.clipscore import ClipScore
from bench.metrics.registry import About, per_image_scores
from bench.metrics.scorer import Scorer
from bench.reporting.layout import columns

PUBLISHED = {"BLEU-4": 30.8, "METEOR": 41.8, "ROUGE-L": 32.3, "CIDEr": 43.9, "SPICE": 44.9}
PUBLISHED |= {"CLIPScore": 51.4, "RefCLIPScore": 53.0}
"""Kendall's tau-c, as Hessel et al. (2021) and their code give it."""


class Pair(NamedTuple):
    photo: str
    caption: str
    references: list[str]
    ratings: list[int]


def read_pairs(ratings: Path, flickr8k: Path) -> list[Pair]:
    """Return the rated pairs, without those whose caption is one of the photo's own references."""
    lines = (flickr8k / "Flickr8k.token.txt").read_text("utf-8").splitlines()
    captions = dict(line.split("\t") for line in lines)
    pairs = []
    for line in ratings.read_text("utf-8").splitlines():
        photo, caption_id, *given = line.split("\t")
        references = [captions[f"{photo}#{number}"] for number in range(5)]
        if captions[caption_id] not in references:
            pairs.append(Pair(photo, captions[caption_id], references, list(map(int, given))))
    return pairs


def tau_c(scores: np.ndarray, pairs: list[Pair]) -> float:
    """Return Kendall's tau-c x100, with each of a pair's three ratings as a row."""
    ratings = np.array([pair.ratings for pair in pairs])  # [pairs, raters]
    rows = np.repeat(scores, ratings.shape[1])
    return 100 * float(kendalltau(rows, ratings.ravel(), variant="c").statistic)


def main(
    ratings: Path,
    flickr8k: Path,
    corenlp: Annotated[str | None, typer.Option(help="Adds SPICE.")] = None,
    java: str = "java",
    model: Annotated[str | None, typer.Option(help="Adds CLIPScore, or its like.")] = None,
    precision: Annotated[Precision, typer.Option(help="Of that model.")] = "float32",
    every: Annotated[int, typer.Option(min=1, help="Take only every Nth photo.")] = 1,
) -> None:
    pairs = read_pairs(ratings, flickr8k)
    kept = set(sorted({pair.photo for pair in pairs})[::every])
    pairs = [pair for pair in pairs if pair.photo in kept]
    names = [str(number) for number in range(len(pairs))]
    captions = [pair.caption for pair in pairs]
    references = tokenize_groups([pair.references for pair in pairs])

    with closing(Scorer(SpiceSettings(corenlp=corenlp, java=java) if corenlp else None)) as scorer:
        scores = scorer.score(names, captions, references)
        for name in scorer.further_metrics():
            scores = scores.joined(scorer.score_with(name, captions, references, About(names)))
    by_column = per_image_scores(scores, scorer.known)

    if model:
        name = "CLIPScore" if model == ClipScore.model else "OtherModelScore"
        metric = type(name, (ClipScore,), {"model": model})()
        photos = [flickr8k / "images" / pair.photo for pair in pairs]
        with autocast(default_device(), precision):
            values = np.array(metric.per_image(captions, references, photos))
        by_column |= dict(zip(metric.columns, values.T, strict=True))

    published = PUBLISHED if every == 1 else {}
    rows = []
    for name, values in by_column.items():
        measured = f"{tau_c(values, pairs):.2f}"
        rows.append({"metric": name, "tau-c": measured, "published": published.get(name, "")})
    print(f"{len(pairs):,} pairs\n{columns(rows)}")


if __name__ == "__main__":
    typer.run(main)
