"""The image explorer: a page that sets any two systems' captions side by side, image by image.

A page on disk may load scripts but not JSON. So each system and each set of images is a small
script that hands its data to the page, which loads only those that the reader has chosen.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bench.config.schema import replaced
from bench.errors import DamagedError
from bench.experiment.table import StudyResult
from bench.metrics.checks import ends_badly
from bench.metrics.registry import Metrics, by_column, per_image_scores
from bench.progress import warn
from bench.reporting.album import Album
from bench.reporting.rows import distinct_label
from bench.reporting.site import Site
from bench.store.keys import digest
from bench.store.privacy import without_paths
from bench.store.records import OUTSIDE, Scores, load_predictions, load_scores

PAGE = "images/index.html"
_WORD = re.compile(r"\w+(?:-\w+)*|'\w+")


@dataclass(frozen=True)
class Explored:
    """The captions of one run, ensemble or file for one split."""

    id: str
    """What a link calls it."""
    group: str
    label: str
    data: str
    split: str
    predictions: str
    scores: tuple[str, ...]
    trained_on: str
    """The key of the dataset whose training captions it may have copied."""
    train_images: int | None
    """None stands for all of them."""
    control: str = ""
    """The id of the system that it is first shown beside."""


def system_id(study: str, place: int, seed: int = 0, dataset: str = "") -> str:
    return ".".join(filter(None, [study, str(place), str(seed), dataset]))


def systems_of(result: StudyResult) -> list[Explored]:
    """Return each seed of each row that has scores, on its own data and on each other dataset."""
    systems = _systems_on("", result)
    for label in result.datasets:
        systems += _systems_on(label, result)
    return systems


def _systems_on(dataset: str, result: StudyResult) -> list[Explored]:
    other = result.datasets.get(dataset)
    systems = []
    for place, row in enumerate(result.rows):
        labels = [dataset] if other else result.references
        scored = [row.scorings[each].by_seed for each in labels if each in row.scorings]
        scored = list(filter(None, scored))
        if not scored:
            continue
        control = result.control_of(place)
        by_seed = zip(row.elsewhere.get(dataset, row.captions), scored[0], strict=True)
        for seed, (predictions, keys) in enumerate(by_seed):
            label = distinct_label(row, result)
            if row.seeds > 1:
                label += f", seed {seed + 1} of {row.seeds}"
            if row.is_outdated:
                label += " (outdated)"
            system = Explored(
                id=system_id(result.name, place, seed, dataset),
                group=f"{result.title}, on {dataset}" if other else result.title,
                label=label,
                data=(other or result).data.key,
                split=(other or result).split if result.profile else "scored",
                predictions=predictions,
                scores=tuple(keys),
                trained_on=result.data.key,
                train_images=row.train_images,
                control="" if control is None else system_id(result.name, control, 0, dataset),
            )
            systems.append(system)
    return systems


def render_explorer(
    site: Site,
    systems: Sequence[Explored],
    albums: dict[str, Album | None],
    absence: str,
    known: Metrics,
) -> None:
    """Write the page and its data. `absence` says why a dataset has no album."""
    written: dict[str, str] = {}  # for each system's file, that of its images
    options = []
    for system in systems:
        name = digest(system.predictions, system.scores, system.train_images)
        if name not in written:
            try:
                written[name] = _write_system(name, system, site, albums, known)
            except DamagedError as error:
                warn(f"The image explorer lacks {system.label}. {error}")
                continue
        options.append((system, name, written[name]))

    notes = [album.note if album else absence for album in albums.values()]
    notes = list(dict.fromkeys(filter(None, notes)))
    site.page(PAGE, "explorer.html", title="Image explorer", options=options, notes=notes)


def _write_system(
    name: str, system: Explored, site: Site, albums: dict[str, Album | None], known: Metrics
) -> str:
    """Write a system's captions and scores. Return the name of the file of its images."""
    predictions = load_predictions(site.store, system.predictions)
    scores = load_scores(site.store, system.scores)
    captions = [predictions.captions[image] for image in scores.images]

    # Our own captions are tokenized already. Others' are brought close enough for two filters.
    plain = captions
    if predictions.decoding == OUTSIDE or predictions.captioner:
        plain = [" ".join(_WORD.findall(caption.lower())) for caption in captions]

    training = albums[system.trained_on]
    data = {
        "captions": captions,
        "scores": _image_scores(scores, known),
        "totals": scores.scores,
        "lowerIsBetter": [
            name for name, each in by_column(known).items() if not each.rewards_higher(name)
        ],
        "badEndings": [place for place, caption in enumerate(plain) if ends_badly(caption)],
        "copies": training.copies(plain, system.train_images) if training else None,
        "marks": _marks(captions, scores),
    }
    _write_data(name, data, site)
    return _write_images(system, scores, site, albums[system.data])


def _marks(captions: Sequence[str], scores: Scores) -> dict[int, list[list[int]]] | None:
    """Return the hallucinated parts of each caption that has any, as JavaScript counts places."""
    if "CHAIR" not in scores.marks:
        return None
    marks = {}
    for place, (text, spans) in enumerate(zip(captions, scores.marks["CHAIR"], strict=True)):
        if spans:
            marks[place] = [
                [len(text[:end].encode("utf-16-le", "surrogatepass")) // 2 for end in span]
                for span in spans
            ]
    return marks


def _image_scores(scores: Scores, known: Metrics) -> dict[str, list[float]]:
    """Return each image's scores, in the metrics whose code the workspace still has."""
    statistics = {name: rows for name, rows in scores.statistics.items() if name in known}
    columns = per_image_scores(replaced(scores, statistics=statistics), known)
    shown = [name for name in columns if name not in ("BLEU-1", "BLEU-2", "BLEU-3")]
    return {name: columns[name].round(1).tolist() for name in shown}


def _write_images(system: Explored, scores: Scores, site: Site, album: Album | None) -> str:
    """Write the images' file if it is new, and return its name. Systems that share it compare."""
    most_references = scores.most_references
    name = digest(system.data, scores.images, most_references)
    if f"images/{name}.js" in site.files.written:
        return name

    photos = site.photos(album.thumbnails(scores.images)) if album else {}
    references = []
    for image in scores.images:
        references.append(album.references(image)[:most_references] if album else [])
    data = {
        "split": system.split,
        "ids": without_paths(scores.images, site.workspace),
        "photos": [photos.get(image, "") for image in scores.images],
        "references": references,
    }
    _write_data(name, data, site)
    return name


def _write_data(name: str, data: dict[str, Any], site: Site) -> None:
    site.write(
        f"images/{name}.js", f'receive("{name}", {json.dumps(data, separators=(",", ":"))});\n'
    )
