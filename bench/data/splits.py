"""Giving every image a split, such that no model is scored on a photo that it has learnt from."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from bench.config.settings import Split
from bench.data.listing import Listed, Listing
from bench.data.names import base_name
from bench.doubts import Doubt, doubt_of
from bench.errors import UserError
from bench.store.keys import digest

# The field's own splits have a few copies. They stay, so that scores compare with published ones.
_OFFICIAL_TEST_IDS = ("058199352b6550c2", "5b18d5c12a1ca2f3")  # Karpathy's COCO, and Flickr8k
_KARPATHYS_FLICKR30K = {"train": 29_000, "val": 1_014, "test": 1_000}


def settle_splits(listing: Listing, pictures: Mapping[str, str], default: Split | None) -> None:
    """Split a listing that has no splits, or else drop the training copies of held-out photos.

    `pictures` has a hash of each image's pixels. Without one, the name of its file stands for it.
    `default` is the split of all the images, instead of a seeded split.
    """
    images = list(listing.images.values())
    by_picture = defaultdict(list)
    for image in images:
        by_picture[pictures.get(image.id, image.file)].append(image)
    copies = list(by_picture.values())

    without = [image for image in images if image.split is None]
    if not without:
        _part_copies(listing, copies)
    elif len(without) < len(images):
        raise UserError(f"{without[0].file} has no split, but other images do.")
    elif default:
        for image in images:
            image.split = default
        listing.doubts.append(Doubt("unsplit", count=len(images)))
    else:
        _split_by_seed(copies)
        listing.doubts.append(Doubt("invented_split"))


def _split_by_seed(copies: list[list[Listed]]) -> None:
    """Split the pictures 80/10/10, each with all its copies. The ids alone decide the order."""
    held_out = max(1, len(copies) // 10) if len(copies) >= 3 else 0
    ordered = sorted(copies, key=lambda same: min(digest("split", image.id) for image in same))
    for rank, same in enumerate(ordered):
        for image in same:
            image.split = "test" if rank < held_out else "val" if rank < 2 * held_out else "train"


def _part_copies(listing: Listing, copies: list[list[Listed]]) -> None:
    is_official = _is_official(listing)
    dropped = []
    kept = []
    for same in copies:
        if len({image.split for image in same}) > 1 and not is_official:
            dropped += [image for image in same if image.split == "train"]
            same = [image for image in same if image.split != "train"]
        kept += [image for image in same if image.split != same[0].split]

    for image in dropped:
        del listing.images[image.id]
    for kind, found in (("twins_dropped", dropped), ("twins_kept", kept)):
        listing.doubts += doubt_of(kind, [base_name(image.file) for image in found])


def _is_official(listing: Listing) -> bool:
    test_ids = sorted(image.id for image in listing.images.values() if image.split == "test")
    sizes = Counter(str(image.split) for image in listing.images.values())
    return digest(test_ids) in _OFFICIAL_TEST_IDS or sizes == _KARPATHYS_FLICKR30K
