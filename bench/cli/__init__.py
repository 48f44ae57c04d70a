"""The `bench` command: it parses the options, calls `bench.api` and prints the outcome."""

import io
import signal
import sys

from bench.cli.commands import app
from bench.errors import BenchError, UserError
from bench.launch import stopping
from bench.launch.allocator import keep_freed_memory


def main() -> None:
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII terminal must not cost the result
        sys.stdout.reconfigure(errors="backslashreplace")
    with stopping.on_signals(signal.SIGINT, signal.SIGTERM) as received:
        try:
            app(prog_name="bench")
        except BaseException as error:
            if received or isinstance(error, stopping.Stopped):  # a child's death may show first
                print("\nStopped. Run the same command again to go on from here.", file=sys.stderr)
                sys.exit(128 + (received[0] if received else signal.SIGTERM))
            if not isinstance(error, BenchError | OSError):
                raise
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, UserError) else 1)
