"""The ``heattheory`` command. A subcommand is imported only when it is called."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from heattheory._version import VERSION

# name: (module whose `command` function runs it, one line of help)
COMMANDS = {
    "demo": (
        "empirical._commands.demo",
        "Train and measure two small networks, as a first example.",
    ),
    "measure": (
        "empirical._commands.measure",
        "Measure a model's decision boundary near each data point.",
    ),
    "survey": (
        "empirical._commands.survey",
        "Estimate the error under noise over a whole data set.",
    ),
    "certify": ("empirical._commands.certify", "Certify radii by randomised smoothing."),
    "compare": (
        "empirical._commands.compare",
        "Compare models that were measured at the same points.",
    ),
    "report": ("empirical._commands.report", "Write results as one HTML page."),
    "export": ("empirical._commands.export", "Write the rows of a run to a CSV file."),
    "train": ("empirical._commands.train", "Train a network, with or without a defence."),
    "compress": ("empirical._commands.compress", "Compress a network and bound its error."),
    "manifold": (
        "empirical._commands.manifold",
        "Split adversarial risk along and across a data manifold.",
    ),
    "reproduce": ("empirical._commands.reproduce", "Rerun one of the papers' studies."),
    "figures": ("heattheory.figures.command", "Draw the figures of the exact theory."),
    "verify": ("verification.command", "Check the papers' statements."),
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"heattheory {VERSION}")
        raise typer.Exit


def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Measure the geometry of a classifier's decision boundary with Brownian motion.

    Start with 'heattheory demo'. 'heattheory COMMAND --help' lists the options of a command.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the subcommand that ``arguments`` (by default, the command line) names."""
    # Output names ψ and τ, which a pipe on Windows or an ASCII locale cannot encode.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    called = next((word for word in words if not word.startswith("-")), None)
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": ["--help", "-h"]})(_options)
    for name, (module, summary) in COMMANDS.items():
        # The other commands are only listed, so their modules need not load.
        command = import_module(module).command if name == called else lambda: None
        app.command(name, short_help=summary)(command)
    app(words, prog_name="heattheory")
