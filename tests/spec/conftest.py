import pytest

from matrix.errors import MatrixError
from matrix.spec.load import load_spec


@pytest.fixture
def load(tmp_path):
    """Loads a spec; `model` is appended, so that line numbers are those of the text."""

    def load(text, files=None, launcher="docker", model="builtin:stem"):
        text += f"\nmodel: {model}\n" if model else ""
        for name, data in {"spec.yaml": text, **(files or {})}.items():
            path = tmp_path / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return load_spec(tmp_path / "spec.yaml", lambda *_: launcher)

    return load


@pytest.fixture
def settings(load):
    return lambda *args, **options: load(*args, **options).environments[0].settings


@pytest.fixture
def refusal(load, tmp_path):
    def refusal(*args, **options):
        with pytest.raises(MatrixError) as caught:
            load(*args, **options)
        return str(caught.value).replace(str(tmp_path / "_")[:-1], "")

    return refusal
