"""The committed Flickr8k study."""

from functools import partial
from pathlib import Path

from tests.helpers.archives import document_in, unpacked, up_to_date_studies

FOLDER = Path(__file__).parents[2] / "reports/snapshots/flickr8k"
DATA = unpacked(FOLDER)
STUDIES = up_to_date_studies(DATA)
load = partial(document_in, DATA)
