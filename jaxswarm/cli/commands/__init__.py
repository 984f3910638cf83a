"""One module per command. `jaxswarm.cli.app` imports each only when it runs."""
