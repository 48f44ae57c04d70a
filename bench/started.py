"""When this process began to load captionbench. A file edited since may not be the one it runs."""

import time

STARTED = time.time()
