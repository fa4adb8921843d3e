"""Defines the arguments that say what to run, and turns them into settings."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from matrix.cli.standard_input import save_piped_input
from matrix.errors import MatrixError

ProgramArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[-- PROGRAM ARGS]",
        help="Your program, which is run unchanged. With --request, the command that starts your "
        "server.",
    ),
]
ModelOption = Annotated[
    str | None,
    typer.Option("--model", metavar="MODEL", help="A model to run instead of a program."),
]
RequestOption = Annotated[
    list[str] | None,
    typer.Option(
        "--request",
        metavar="CURL_LINE",
        help="Measure a server by sending it this request, written as a quoted curl line. Can be "
        "repeated.",
    ),
]
ConcurrencyOption = Annotated[
    int | None,
    typer.Option(
        "--concurrency",
        metavar="N",
        help="The number of clients, each of which waits for its response. [default: 1]",
    ),
]
RateOption = Annotated[
    float | None,
    typer.Option(
        "--rate", metavar="N", help="Send N requests a second, however slow the responses are."
    ),
]
FrameOption = Annotated[
    str | None,
    typer.Option(
        "--frame",
        metavar="MODULE:FUNCTION",
        help="The function of which one call is one unit of the program's work.",
    ),
]
AllowWritesOption = Annotated[
    bool, typer.Option("--allow-writes", help="Let the program change your files, in every launch.")
]
AllowNetworkOption = Annotated[
    bool, typer.Option("--allow-network", help="Let the program use the network, in every launch.")
]


@dataclass(frozen=True)
class WorkArguments:
    """What the command line says about the work: a model, a program or a server."""

    program: list[str] | None = None
    model: str | None = None
    requests: list[str] | None = None
    concurrency: int | None = None
    rate: float | None = None
    allow_writes: bool = False
    allow_network: bool = False
    frame: str | None = None

    def settings(self, shared: dict[str, Any]) -> dict[str, Any]:
        """Returns the settings of the work, overridden by `shared`, the settings from --set."""
        if self.model and (self.program or self.requests):
            raise MatrixError(
                "name one thing to run: either `-- python app.py ARGS`, `--model FILE.onnx` or "
                "`--request 'curl ...'`."
            )
        if not self.requests and (self.concurrency, self.rate) != (None, None):
            raise MatrixError("--concurrency and --rate apply to a server. Add --request.")
        if self.concurrency is not None and self.concurrency < 1:
            raise MatrixError("--concurrency: the number of clients must be at least 1.")
        if self.model and (self.allow_writes or self.allow_network) and "command" not in shared:
            raise MatrixError("--allow-writes and --allow-network apply to a program, not a model.")
        if self.frame and (self.model or self.requests):
            raise MatrixError("--frame applies to a program, not to a model or a server.")
        section = "server" if self.requests else "command" if self.model else "program"
        work: dict[str, Any] = {
            "model": self.model,
            section: self.program or None,
            "program.frame": self.frame,
            "server.requests": self.requests or None,
            "server.concurrency": None if self.concurrency is None else str(self.concurrency),
            "server.rate": None if self.rate is None else f"{self.rate:g}",
            f"{section}.allow_writes": self.allow_writes or None,
            f"{section}.allow_network": self.allow_network or None,
        }
        if section == "program" and not self.program:
            # This key asks for a program, whose command then comes from the deployment.
            work["program.folder"] = "."
        if section == "program" and "program.stdin" not in shared:
            work["program.stdin"] = save_piped_input()
        return {key: value for key, value in work.items() if value is not None} | shared
