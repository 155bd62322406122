"""The ``heattheory`` command. A subcommand is imported only when it is called."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

import typer

# name: (module whose `command` function runs it, one line of help)
COMMANDS = {
    "demo": ("empirical._commands.demo", "Run the main job on embedded data."),
    "measure": ("empirical._commands.measure", "Measure ψ, μ and τ of a model at data points."),
    "report": ("empirical._commands.report", "Write results as one HTML page."),
    "export": ("empirical._commands.export", "Write the rows of a run to a CSV file."),
    "train": ("empirical._commands.train", "Train one of the paper's networks."),
    "compress": ("empirical._commands.compress", "Compress a network and bound its error."),
    "manifold": ("empirical._commands.manifold", "Split adversarial risk along a manifold."),
    "reproduce": ("empirical._commands.reproduce", "Rerun one of the papers' studies."),
    "figures": ("heattheory.figures.command", "Draw the figures of the exact theory."),
    "verify": ("verification.command", "Check the papers' statements."),
}


def _usage() -> str:
    lines = [f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items()]
    return "\n".join(
        [
            "Usage: heattheory COMMAND [ARGS]...",
            "",
            "The geometry of classifiers' decision boundaries, measured by Brownian motion.",
            "",
            "Commands:",
            *lines,
            "",
            "Run 'heattheory COMMAND --help' for a command's options.",
        ]
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the subcommand that ``arguments`` (by default, the command line) names."""
    # Output names ψ and τ, which a pipe on Windows or an ASCII locale cannot encode.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("--help", "-h"):
        print(_usage())
    elif name == "--version":
        print(f"heattheory {version('heattheory')}")
    elif name in COMMANDS:
        app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
        app.command()(import_module(COMMANDS[name][0]).command)
        app(rest, prog_name=f"heattheory {name}")
    else:
        print(f"heattheory: there is no command {name!r}.\n\n{_usage()}", file=sys.stderr)
        raise SystemExit(2)
