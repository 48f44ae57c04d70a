"""An earlier Flickr8k study, whose real scores stay the same when the committed one is made again.

It has rows of one, two and three seeds, runs that stopped early, two precisions and outdated runs.
"""

from functools import partial
from pathlib import Path

from tests.helpers.archives import document_in, unpacked, up_to_date_studies

CHECKOUT = Path(__file__).parents[2]
ARCHIVE = CHECKOUT / "tests/fixtures/earlier-flickr8k.zip"
DATA = unpacked(ARCHIVE)
STUDIES = up_to_date_studies(DATA)
load = partial(document_in, DATA)
