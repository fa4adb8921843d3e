"""`matrix.run` refuses a bad argument with a MatrixError, before it reads or writes anything."""

import io

import pytest

import matrix


class BytesPath:
    def __fspath__(self):
        return b"spec.yaml"


NO_PATHS = [3, 1.5, True, b"spec.yaml", ["spec.yaml"], io.StringIO(), BytesPath(), "a\0b"]


@pytest.mark.parametrize("spec", [None, *NO_PATHS])
def test_a_spec_is_a_path_or_a_mapping(spec):
    with pytest.raises(matrix.MatrixError, match=r"^spec .*path \(str or Path\) or a mapping"):
        matrix.run(spec)


@pytest.mark.parametrize("out", [False, {}, *NO_PATHS])
def test_out_is_a_path(out):
    with pytest.raises(matrix.MatrixError, match=r"^out .*a folder's path"):
        matrix.run("absent.yaml", out=out)


@pytest.mark.parametrize("not_slower", [None, "false", 0.05, []])
def test_not_slower_is_a_boolean(not_slower):
    with pytest.raises(matrix.MatrixError, match="not_slower must be True or False"):
        matrix.run("absent.yaml", not_slower=not_slower)
