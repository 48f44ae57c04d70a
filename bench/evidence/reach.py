"""Whether a test set of the papers' size could tell a published margin from zero.

The papers give no per-image scores, so this is an estimate from the spread between other systems.
The tests measure both spreads again.
"""

from math import sqrt

KARPATHY_IMAGES = 5_000
SERVER_IMAGES = 40_775

# The standard deviation, over images, of the difference between two systems' CIDEr.
RELATED_SYSTEMS_SD = 34.0
"""The median over the pairs of rows of CPTR's ablation table, in the Flickr8k study."""
UNRELATED_SYSTEMS_SD = 59.0
"""Between PureT's and a sparse ORT's released captions of the Karpathy test split."""


def half_widths(images: int) -> tuple[float, float]:
    """Return the half-width of a 95% interval between related systems, and between unrelated."""
    return 1.96 * RELATED_SYSTEMS_SD / sqrt(images), 1.96 * UNRELATED_SYSTEMS_SD / sqrt(images)


def reach_note(margin: float, is_online: bool) -> str:
    """Say whether 5,000 images could tell a margin from zero, and whether the server's could."""
    note = f"Estimate: {_verdict(margin, KARPATHY_IMAGES, 'test images')}"
    if is_online:
        note += f"; the server's {_verdict(margin, SERVER_IMAGES, 'images')}"
    return f"{note}."


def _verdict(margin: float, images: int, noun: str) -> str:
    narrow, wide = half_widths(images)
    ability = "could not"
    if abs(margin) > wide:
        ability = "could"
    elif abs(margin) > narrow:
        ability = "might just"
    intervals = f"intervals of about ±{narrow:.1f} to ±{wide:.1f}"
    return f"{images:,} {noun} {ability} tell {margin:+.1f} from zero ({intervals})"
