import pytest

from tests.applications import write_application


@pytest.fixture
def program(matrix, one_launch):
    """One launch of a script in this Python, with two models beside it."""

    def program(
        script,
        more="",
        line="python app.py",
        layers=True,
        launcher="host",
        frames=40,
        launches=1,
        **options,
    ):
        write_application(matrix.folder, script)
        return one_launch(
            f"launcher: {launcher}\nprogram: {line}\n{more}", layers, frames, launches, **options
        )

    return program
