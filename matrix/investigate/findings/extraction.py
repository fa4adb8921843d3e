"""Defines the result of `matrix extract`."""

from typing import ClassVar, Literal

from matrix.errors import ExitCode
from matrix.investigate.findings.base import Attachment, InvestigationResult, MeasuredRatio
from matrix.results.samples import StoredModel

# The files that `extract` writes to its run folder.
MODEL_FILE, INPUTS_FILE, SCRIPT_FILE = (
    "extract/model.onnx",
    "extract/inputs.npz",
    "extract/repro.py",
)
# The values that repro.py accepts as its argument.
SCRIPT_ROLES = ("baseline", "candidate")
# The starts of two lines that repro.py prints for people, and that matrix also has to recognise.
NEXT_SIDE_LINE, OUTPUTS_DIFFER_LINE = "Now run", "The outputs differ"


class ScriptCheck(StoredModel):
    """The result of running repro.py in both environments."""

    reproduces: bool
    reason: str | None = None
    # What the script printed on each side.
    baseline: str | None = None
    candidate: str | None = None


class Extraction(InvestigationResult):
    """A small model that was cut from the measured model, and whether it keeps the gap."""

    file_name: ClassVar[str] = "extract.json"

    baseline: str
    candidate: str
    change: Literal["slower", "faster", "outputs"]
    nodes: list[str]
    operators: list[str]
    first_divergence: str | None = None
    random_weights: bool
    # The run read no input files, so inputs.npz reveals no user data.
    generated_inputs: bool = False
    gap: MeasuredRatio
    gap_remains: bool
    model: str
    inputs: str
    script: str | None
    # None if there is no script, or no gap for the script to show.
    script_check: ScriptCheck | None = None
    model_bytes: int | None = None

    @property
    def is_reproducible(self) -> bool:
        """Whether others can reproduce the finding. Without a script, they replay the bundle."""
        reproduces = self.script_check.reproduces if self.script_check else not self.script
        return self.gap_remains and reproduces

    def exit_code(self, check: bool) -> ExitCode:
        return super().exit_code(check) or (
            ExitCode.DONE if self.is_reproducible else ExitCode.UNDECIDED
        )

    def attachments(self, with_inputs: bool) -> list[Attachment]:
        weights_warning = (
            f"{MODEL_FILE} holds the real weights of its nodes. For a private model, "
            "extract again with --random-weights."
        )
        files = [
            Attachment(SCRIPT_FILE, is_script=True),
            Attachment(
                MODEL_FILE, weights_warning=None if self.random_weights else weights_warning
            ),
        ]
        # Inputs that were computed from the user's own data are shared only on request.
        if with_inputs or self.random_weights or self.generated_inputs:
            files.append(Attachment(INPUTS_FILE))
        return files
