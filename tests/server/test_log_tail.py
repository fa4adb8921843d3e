"""An error shows the end of a server's log without repeating it."""

from runner.server.process import without_repeats


def test_the_lines_of_a_repeated_request_are_shown_once():
    pairs = [["unknown /predcit", f'[14:52:4{n}] 127.0.0.1:4000{n} "POST" 404'] for n in range(4)]
    lines = ["started", *(line for pair in pairs for line in pair)]
    assert without_repeats(lines) == ["started", *pairs[-1]]


def test_a_traceback_keeps_its_lines():
    lines = ["app.py, line 3", "^^^", "app.py, line 9", "^^^", "KeyError"]
    assert without_repeats(lines) == lines
