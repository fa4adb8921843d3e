"""The `matrix` command. It has no public Python names: programs use the commands and `--json`."""

__all__: list[str] = []
