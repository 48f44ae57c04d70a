"""A page for a dataset: its splits, its captions' lengths and words, and some of its images."""

from collections import defaultdict
from collections.abc import Sequence

from bench.config.settings import VocabularySettings
from bench.data.words import WordSummary, summarise_words
from bench.experiment.table import DataSummary, SplitSize, StudyResult
from bench.readers.listing import SPLITS
from bench.reporting.album import Album
from bench.reporting.drawing import Plot, Series
from bench.reporting.site import Site
from bench.reporting.wording import data_name

SHOWN_IMAGES = 12
COMMON_WORDS = 50


def dataset_address(key: str) -> str:
    return f"datasets/{key}.html"


def render_dataset(
    site: Site,
    data: DataSummary,
    vocabulary: VocabularySettings,
    album: Album | None,
    absence: str,
    tables: Sequence[StudyResult] = (),
) -> None:
    """Write the page. Without an album, it has only the sizes that `data` gives."""
    address = dataset_address(data.key)
    title = f"The dataset: {data_name(data)}"
    own = [table for table in tables if table.data.key == data.key and table.profile]
    shared = {"title": title, "data": data, "album": album, "uses": _uses(own)}
    if album is None:
        site.page(address, "dataset.html", note=absence, sizes=data.whole, **shared)
        return

    sizes = {}
    captions = {}
    for split in SPLITS:
        images = album.of_split(split)
        captions[split] = [text for image in images for text in image.references]
        if images:
            count = sum(len(text.split()) for text in captions[split])
            sizes[split] = SplitSize(images=len(images), captions=len(captions[split]), words=count)
    words = summarise_words({str(split): texts for split, texts in captions.items()}, vocabulary)

    # The manifest's order is shuffled, and starts with the training images.
    examples = list(album.images.values())[:SHOWN_IMAGES] if album.is_shown else []
    site.page(
        address,
        "dataset.html",
        **shared,
        note=album.note,
        sizes=sizes,
        words=words,
        plots=site.plots([_lengths_plot(words)] if words else []),
        common=album.training_words.most_common(COMMON_WORDS),
        examples=examples,
        photos=site.photos(album.thumbnails(image.id for image in examples)),
    )


def _uses(tables: Sequence[StudyResult]) -> dict[tuple[str, int], list[str]]:
    """Return the titles of the tables that use so many images of a split."""
    uses: dict[tuple[str, int], list[str]] = defaultdict(list)
    for table in tables:
        for size in sorted({row.train_images for row in table.rows if row.train_images}):
            uses["train", size].append(table.title)
        uses[table.split, table.data.images[table.split]].append(table.title)
    order = sorted(uses, key=lambda use: (list(map(str, SPLITS)).index(use[0]), use[1]))
    return {use: uses[use] for use in order}


def _lengths_plot(words: WordSummary) -> Plot:
    bars = Series(x=list(words.lengths), y=list(words.lengths.values()), style="bars")
    is_cut = max(words.lengths) > words.max_words
    return Plot(
        title="Caption lengths",
        x_label="words",
        y_label="captions",
        series=[bars],
        whole_x=True,
        dividers=[(words.max_words + 0.5, "cut in training")] if is_cut else [],
        wide=True,
    )
