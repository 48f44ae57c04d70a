"""The built-in `models/` folder as a package, so that `bench` is our only top-level name."""

from bench.config.params import BUNDLED

__path__ = [str(BUNDLED / "models")]
