"""The `bench` command. Commands parse, call and print, and import what they need when they run."""

import io
import signal
import sys

import typer

from bench.cli import data, doctor, power, runs, scoring, store, studies, sweeps
from bench.errors import BenchError, UserError
from bench.launch import stopping
from bench.launch.allocator import keep_freed_memory
from bench.reporting.wording import in_words

app = typer.Typer(
    help="Reproduce and ablate the CPTR and FPDT image-captioning papers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    studies.init,
    data.data,
    doctor.doctor,
    runs.models,
    runs.features,
    runs.train,
    runs.import_run,
    runs.evaluate,
    sweeps.ablate,
    sweeps.search,
    scoring.score,
    scoring.compare,
    power.power,
    runs.caption,
    scoring.submit,
    scoring.import_scores,
    scoring.setup_spice,
    scoring.spice_graphs,
    store.runs,
    store.export,
    store.import_,
    studies.report,
):
    app.command(command.__name__.strip("_").replace("_", "-"))(command)
app.command(hidden=True)(studies.stage)


def main() -> None:
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII terminal must not cost the result
        sys.stdout.reconfigure(errors="backslashreplace")
    with stopping.on_signals(signal.SIGINT, signal.SIGTERM) as received:
        try:
            with in_words():
                app(prog_name="bench")
        except BaseException as error:
            if received or isinstance(error, stopping.Stopped):  # a child's death may show first
                print("\nStopped. Run the same command again to go on from here.", file=sys.stderr)
                sys.exit(128 + (received[0] if received else signal.SIGTERM))
            if not isinstance(error, BenchError | OSError):
                raise
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, UserError) else 1)
