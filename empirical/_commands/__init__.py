"""Subcommands of ``heattheory``. Each module has one function, `command`."""
