"""Which line of the user's code is named as the one that opened a model."""

import sys

from matrix.runner.user_code import load_file

WRAPPER = """
from matrix.runner.program.own_code import calling_line

def open_model():
    return calling_line()
"""


def test_start_up_code_that_wraps_a_call_is_not_the_caller(tmp_path):
    (tmp_path / "overrides.py").write_text(WRAPPER)
    module = load_file("setup", str(tmp_path / "overrides.py"))
    del sys.modules[module.__name__]
    file, _, function = module.open_model()
    assert (file, function) == (__file__, "test_start_up_code_that_wraps_a_call_is_not_the_caller")
