"""No damaged file gives a traceback, or a name or a value that it does not hold."""

import os
import random
import re

import pytest

from matrix.errors import MatrixError
from matrix.spec.package_files import FORMATS, detect_package_file_format
from matrix.spec.scripts import SCRIPT_FORMATS
from tests.brought.samples import PACKAGE_FILES, SCRIPTS

ROUNDS = int(os.environ.get("MATRIX_TEST_ROUNDS", "40"))
STRAYS = [*"\"'\\`^%$;|&()[]{}=#@<>:,.-\n\t\0 é", "${", "[[", " -", "://", "1", "true", "-r ", "\r"]


def damaged(text, chance):
    for _ in range(chance.randint(1, 3)):
        lines, at = text.splitlines(keepends=True) or [""], chance.randint(0, len(text))
        line = chance.randrange(len(lines))
        text = chance.choice(
            [
                text[:at],
                text[:at] + text[at + chance.randint(1, 12) :],
                text[:at] + chance.choice(STRAYS) + text[at:],
                "".join(lines[:line] + lines[line + 1 :]),
                "".join([*lines[:line], chance.choice(lines), *lines[line:]]),
                "".join([*lines[:line], re.sub(r"(?<=[=:] ).*", chance.choice(["1", "[1]", "{}", '""']), lines[line]), *lines[line + 1 :]]),
            ]
        )  # fmt: skip
    return text


def results(read, name, sample):
    """Each damaged text that was not refused, with what it gave."""
    chance, found = random.Random(name), []
    for _ in range(ROUNDS):
        text = damaged(sample, chance)
        try:
            found.append((text, read(text)))
        except MatrixError as error:
            assert os.path.basename(name) in str(error) or "spec.yaml" in str(error), text
    assert 0 < len(found) < ROUNDS
    return found


def letters(text):
    return re.sub(r"[^a-z\d]", "", text.lower())


def pieces(word, text):
    """How many stretches of the text it takes to spell a word."""
    word, text, count = letters(word), letters(text), 0
    while word:
        length = max(n for n in range(len(word) + 1) if word[:n] in text)
        assert length, word
        word, count = word[length:], count + 1
    return count


def test_every_reader_has_a_sample(load, tmp_path):
    load("", PACKAGE_FILES)
    assert {detect_package_file_format(tmp_path / name) for name in PACKAGE_FILES} == set(FORMATS)
    assert all(
        any(re.fullmatch(kind.name_pattern, name.lower()) for name in SCRIPTS)
        for kind in SCRIPT_FORMATS
    )


@pytest.mark.parametrize("name", PACKAGE_FILES)
def test_a_damaged_file_of_packages(planned, name):
    def read(text):
        return planned(f"packages: {name}", {name: text}).environment.settings.packages

    for text, packages in results(read, name, PACKAGE_FILES[name]):
        for package, wanted in packages.items():
            assert letters(package.rpartition(":")[2]) in letters(text), text
            # A version loses its leading zeros.
            written = {int(number) for number in re.findall(r"\d+", text.replace("\\\n", ""))}
            pins = re.findall(r"(?:^|==)([\d.]+)", wanted)
            assert {int(n) for pin in pins for n in pin.split(".") if n} <= written, text


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_damaged_script(planned, name):
    def read(text):
        item = planned(f"opencv.flags: {name}", {name: text})
        return {} if item.build.conflict else item.environment.settings.opencv.flags

    for text, flags in results(read, name, SCRIPTS[name]):
        for flag, value in flags.items():
            # A name or a value may be put together from variables and what stands between them.
            assert pieces(flag, text) <= 3 and all(pieces(w, text) <= 3 for w in value.split()), (
                text
            )
            assert not re.search(r"%\w+%|\$[{\w]", value), text
