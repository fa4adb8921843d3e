import pytest

FLAGS = {"WITH_TBB": "ON", "CMAKE_CXX_FLAGS": "-O2 -g", "WITH_IPP": "NO"}
WORDS = ["-D WITH_TBB=ON", '-DCMAKE_CXX_FLAGS="-O2 -g"', "-D WITH_IPP:BOOL=NO"]
PASTED = {
    "lines": "\n".join(WORDS),
    "comments": "# flags\n# -D OLD=1\n" + "  # why\n".join(WORDS),
    "sh": "mkdir b && cmake -G Ninja \\\n" + " \\\n".join(WORDS) + " .. && make VERBOSE=1",
    "cmd": "\ufeffcmake ^\r\n" + " ^\r\n".join(WORDS),
    "powershell": "cmake ` " + " ` ".join(WORDS),
    "web page": "\xa0".join(WORDS).replace("-D ", "-D\xa0"),
}


@pytest.mark.parametrize("form", PASTED)
def test_pasted_into_a_file(settings, form):
    assert settings("opencv.flags: f.txt", {"f.txt": PASTED[form]}).opencv.flags == FLAGS


@pytest.mark.parametrize(
    "value",
    [
        "|\n  cmake " + " \\\n  ".join(WORDS),
        ">\n  cmake " + " \\\n  ".join(WORDS),
        repr(WORDS),
        "[WITH_TBB=ON, CMAKE_CXX_FLAGS=-O2 -g, WITH_IPP=NO]",
    ],
)
def test_pasted_into_the_spec(settings, value):
    assert settings(f"opencv.flags: {value}").opencv.flags == FLAGS


def test_one_flag_can_be_replaced(settings):
    opencv = settings("opencv.flags: -DA=1 -DB=1\nopencv.flags.A: 2").opencv
    assert opencv.flags == {"A": "2", "B": "1"}


@pytest.mark.parametrize("command", ['$(python -c "print(f())")', "`which python3`"])
def test_a_command_substitution_is_one_word_and_is_not_run(settings, command):
    opencv = settings("opencv.flags: f.txt", {"f.txt": f"-D A={command} -D B=1"}).opencv
    assert opencv.flags == {"A": "$COMMAND", "B": "1"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("-D WITH_TBB", "has no value"),
        ("-D A='x", "Close the quote"),
        ("–D A=1", "with a hyphen"),
        ("-D A=“7.5”", "curly quote"),
        ("cmake ..", "found no -D"),
    ],
)
def test_faults(refusal, text, words):
    message = refusal("opencv.flags: f.txt", {"f.txt": text})
    assert message.startswith("f.txt")
    assert words in message
