"""``python -m jaxswarm`` is the ``jaxswarm`` command."""

from jaxswarm.cli.app import app

app(prog_name="jaxswarm")
