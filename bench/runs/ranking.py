"""Anyone's scored systems as a study's table, which is then analysed and rendered as any other.

That needs a store, so they get one of their own, which lasts as long as the command.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from bench.config.params import Params, Profile
from bench.config.schema import replaced
from bench.config.settings import DataSettings, Split
from bench.data.manifest import Dataset
from bench.doubts import Doubt
from bench.errors import first_few
from bench.experiment.measure import examples_of
from bench.experiment.measure.analysis import analyse
from bench.experiment.table import (
    ALL_REFERENCES,
    DataSummary,
    Files,
    ResultRow,
    Scoring,
    StudyResult,
)
from bench.metrics.registry import by_column
from bench.metrics.systems import Ground, ScoredSystem, System, seeds_in
from bench.progress import warn
from bench.store.keys import digest, file_checksum
from bench.store.manifests import Manifest, ManifestImage, manifest_path
from bench.store.records import document_path
from bench.store.store import Store
from bench.store.workspace import Workspace


def system_names(systems: Sequence[System], columns: Sequence[str]) -> list[str]:
    """Return the shortest names that tell the systems apart, which their `columns` may do."""
    firsts = [next(iter(seeds_in(system)), "") for system in systems]
    paths = [Path(each) for each in firsts if not isinstance(each, Mapping)]
    if len(paths) < len(systems):
        return [f"system {number}" for number in range(1, len(systems) + 1)]
    choices = [[path.stem for path in paths], [path.name for path in paths], list(columns)]
    for depth in range(2, max(len(path.parts) for path in paths) + 1):
        choices.append([Path(*path.parts[-depth:]).as_posix() for path in paths])
    choices.append([f"{path.stem}: {column}" for path, column in zip(paths, columns, strict=False)])
    for names in choices:
        if len(set(names)) == len(systems):
            return names
    return [f"{path.stem} ({number})" for number, path in enumerate(paths, 1)]


@contextmanager
def passing_workspace(root: Path) -> Iterator[Workspace]:
    """Yield a workspace whose store is deleted afterwards. `root` may have metrics of its own."""
    photos = Workspace.open(root=root).params.photos if (root / "params.yaml").is_file() else True
    with TemporaryDirectory() as store:
        profiles = {"compare": Profile(data={"path": "."})}
        params = Params(
            profile="compare", store=store, photos=photos, studies=[], profiles=profiles
        )
        yield Workspace(root.absolute(), params, "compare")


def ranked_table(
    systems: Mapping[str, ScoredSystem], metric: str, store: Store, with_photos: bool
) -> tuple[StudyResult, Dataset]:
    """Return the systems' table, best first, and the scored images as a dataset."""
    ground = next(iter(systems.values())).ground
    sign = -1 if by_column(ground.known)[metric].rewards_higher(metric) else 1
    order = sorted(
        systems, key=lambda name: sign * fmean(s.scores[metric] for s in systems[name].seeds)
    )

    split = ground.truth.split or "test"
    dataset = _as_dataset(ground, split, with_photos)
    dataset.manifest.save(manifest_path(store, dataset.key))
    shared = [each for each in systems[order[0]].doubts if _have_all(each, systems)]
    outline = StudyResult(
        name="ranking",
        title=f"{len(systems)} systems, ranked by {metric}",
        note="",
        profile="",
        profile_description="",
        data=DataSummary(
            key=dataset.key,
            name=ground.truth.name,
            images={"scored": len(ground.images)},
            doubts=shared,
        ),
        data_settings=DataSettings(path=ground.truth.name),
        split=split,
        published=None,
        metrics=ground.columns,
        metric=metric,
        spice="SPICE" in ground.columns,
        references={ALL_REFERENCES: ground.truth.max_refs},
        slices=ground.slices,
        is_ranked=True,
        rows=[_stored_row(name, systems[name], shared, name == order[0], store) for name in order],
    )
    result = analyse(outline.with_traits(ground.known), store, ground.known)
    return replaced(result, examples=examples_of(result, dataset, store)), dataset


def _have_all(doubt: Doubt, systems: Mapping[str, ScoredSystem]) -> bool:
    return all(doubt in system.doubts for system in systems.values())


def _stored_row(
    name: str, system: ScoredSystem, shared: Sequence[Doubt], is_best: bool, store: Store
) -> ResultRow:
    keys = []
    for predictions, scores in zip(system.captions, system.seeds, strict=True):
        keys.append(digest(predictions.captions, scores.scores))
        predictions.save(document_path(store, "predictions", keys[-1]))
        scores.save(document_path(store, "scores", keys[-1]))
    scoring = Scoring(by_seed=[[key] for key in keys], signature=system.seeds[0].signature)
    return ResultRow(
        label=name,
        source=Files(paths=system.sources, parents=list(system.parents)),
        seeds=len(keys),
        fixed=system.is_imported,
        is_base=is_best,
        doubts=[doubt for doubt in system.doubts if doubt not in shared],
        captions=keys,
        scorings=dict.fromkeys([ALL_REFERENCES, *system.ground.slices], scoring),
    )


def _as_dataset(ground: Ground, split: Split, with_photos: bool) -> Dataset:
    files = None
    found = ground.truth.find_photos() if with_photos else {}
    if found:
        files = [found[image].absolute() for image in ground.images]
        lost = [image for image in ground.images if not os.path.isfile(found[image])]
        if lost:
            warn(f"The page has no photos, because {len(lost):,} are missing: {first_few(lost)}.")
            files = None
    images = []
    for place, (image, texts) in enumerate(zip(ground.images, ground.references, strict=True)):
        checksum = file_checksum(files[place])[:16] if files else ""
        images.append(ManifestImage(id=image, split=split, checksum=checksum, references=texts))
    manifest = Manifest(images=images)
    return Dataset(manifest.content_key(), manifest, files)
