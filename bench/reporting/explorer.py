"""The image explorer: a page that sets any two systems' captions side by side, image by image.

A page on disk may load scripts but not JSON. So each system and each set of images is a small
script that hands its data to the page, which loads only those that the reader has chosen.
"""

import base64
import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.errors import DamagedError
from bench.experiment.table import Files, StudyResult, Trained
from bench.metrics.checks import ends_badly
from bench.metrics.registry import Metrics, by_column, per_image_scores
from bench.progress import warn
from bench.readers.listing import base_name, image_id
from bench.reporting.album import Album
from bench.reporting.rows import distinct_label
from bench.reporting.site import Site
from bench.store.keys import digest
from bench.store.privacy import without_paths
from bench.store.records import OUTSIDE, RunRecord, Scores, load_predictions, load_scores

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


Runs = Mapping[str, RunRecord]
Systems = dict[tuple[int, int, str], Explored]


def seed_name(result: StudyResult, place: int, seed: int, runs: Runs) -> str:
    """Return what one of a row's seeds is called everywhere: by its runs' own setting `seed`."""
    row = result.rows[place]
    if isinstance(row.source, Files):
        return Path(row.source.paths[seed]).name if row.seeds > 1 else ""
    members = row.runs_by_seed[seed] if isinstance(row.source, Trained) else []
    seeds = [runs[run].settings.seed for run in members if run in runs]
    if len(seeds) > 1:
        return f"seeds {seeds[0]} to {seeds[-1]}"
    return f"seed {seeds[0]}" if seeds else ""


def system_id(result: StudyResult, place: int, seed: int, label: str, runs: Runs) -> str:
    """Return what an address calls a system. It stays the same when rows are added or moved."""
    row = result.rows[place]
    name = row.name
    if sum(other.name == name for other in result.rows) > 1:
        name += f" ({digest(row.captions)[:8]})"
    own = seed_name(result, place, seed, runs)
    if sum(own == seed_name(result, place, other, runs) for other in range(row.seeds)) > 1:
        own += f" ({row.captions[seed][:8]})"
    return "/".join(filter(None, [result.name, name, own, label]))


def systems_of(result: StudyResult, runs: Runs) -> Systems:
    """Return each seed that has scores, by its row's place, its own, and the columns' label."""
    systems = {}
    for label in [*result.references, *result.datasets]:
        other = result.datasets.get(label)
        scored = {}
        for place, row in enumerate(result.rows):
            if label in row.scorings and row.scorings[label].by_seed:
                scored[place] = row
        for place, row in scored.items():
            control = result.control_of(place)
            captions = row.elsewhere.get(label, row.captions)
            for seed, keys in enumerate(row.scorings[label].by_seed):
                words = [distinct_label(row, result), seed_name(result, place, seed, runs)]
                beside = ""
                if control in scored:  # its seed of the same number, which it may be paired with
                    partner = seed if seed < scored[control].seeds else 0
                    beside = system_id(result, control, partner, label, runs)
                systems[place, seed, label] = Explored(
                    id=system_id(result, place, seed, label, runs),
                    group=f"{result.title}, on {label}" if label else result.title,
                    label=", ".join(filter(None, words))
                    + (" (outdated)" if row.is_outdated else ""),
                    data=(other or result).data.key,
                    split=(other or result).split if result.profile else "scored",
                    predictions=captions[seed],
                    scores=tuple(keys),
                    trained_on=result.data.key,
                    train_images=row.train_images,
                    control=beside,
                )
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
    if system.scores not in site.read:
        whole = load_scores(site.store, system.scores)
        brief = whole.model_copy(update={"statistics": {}})
        site.read[system.scores] = brief, _image_scores(whole, known)
    scores, by_image = site.read[system.scores]
    captions = [predictions.captions[image] for image in scores.images]

    # Our own captions are tokenized already. Others' are brought close enough for two filters.
    plain = captions
    if predictions.decoding == OUTSIDE or predictions.captioner:
        plain = [" ".join(_WORD.findall(caption.lower())) for caption in captions]

    training = albums[system.trained_on]
    data = {
        "captions": captions,
        "scores": by_image,
        "totals": scores.scores,
        "lowerIsBetter": [
            name for name, each in by_column(known).items() if not each.rewards_higher(name)
        ],
        "badEndings": [place for place, caption in enumerate(plain) if ends_badly(caption)],
        "copies": training.copies(plain, system.train_images) if training else None,
        "marks": _marks(captions, scores),
    }
    # Deflating shrinks captions fourfold, and a report of many seeds is mostly these files.
    deflated = zlib.compress(json.dumps(data, separators=(",", ":")).encode())
    _write_data(name, {"deflated": base64.b64encode(deflated).decode()}, site)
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


def _image_scores(scores: Scores, known: Metrics) -> dict[str, list[float | None]]:
    """Return each image's scores, in the metrics whose code the workspace still has."""
    statistics = {name: rows for name, rows in scores.statistics.items() if name in known}
    columns = per_image_scores(scores.model_copy(update={"statistics": statistics}), known)
    shown = [name for name in columns if name not in ("BLEU-1", "BLEU-2", "BLEU-3")]
    # A ratio can be undefined for one image, and JSON has no NaN.
    rounded = {name: columns[name].round(1).tolist() for name in shown}
    return {name: [x if math.isfinite(x) else None for x in rounded[name]] for name in shown}


def _write_images(system: Explored, scores: Scores, site: Site, album: Album | None) -> str:
    """Write the images' file if it is new, and return its name. Systems that share it compare."""
    most_references = scores.most_references
    name = digest(system.data, scores.images, most_references)
    if f"images/{name}.js" in site.files.written:
        return name

    photos = site.photos(album.thumbnails(scores.images)) if album else {}
    files = {key: base_name(each.file) for key, each in album.images.items()} if album else {}
    files = {key: name for key, name in files.items() if image_id(name) != key}
    references = []
    for image in scores.images:
        references.append(album.references(image)[:most_references] if album else [])
    data = {
        "split": system.split,
        "ids": without_paths(scores.images, site.workspace),
        "files": [files.get(image, "") for image in scores.images],
        "photos": [photos.get(image, "") for image in scores.images],
        "references": references,
    }
    _write_data(name, data, site)
    return name


def _write_data(name: str, data: dict[str, Any], site: Site) -> None:
    site.write(
        f"images/{name}.js", f'receive("{name}", {json.dumps(data, separators=(",", ":"))});\n'
    )
