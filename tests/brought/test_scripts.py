import shutil
import subprocess

import pytest

from tests.brought.samples import FLAGS, SCRIPTS

SAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "fenced": lambda text: f"```\n{text}```\n",
    "logged": lambda text: "".join(f"2025-03-04T10:00:00.12Z {line}" for line in text.splitlines(True)),
    "quoted": lambda text: "".join(f"> {line}" for line in text.splitlines(True)),
    "compose": lambda text: "$ docker compose logs\n" + "".join(f"app-1  | {line}" for line in text.splitlines(True)),
}  # fmt: skip
# bash itself says what each of these gives to CMake.
OF_BASH = [
    SCRIPTS["build.sh"].replace('git clone "$URL"', "true"),
    'A="-DX=1 -DY=2"; A+=" -DZ=3"\ncmake $A ..',
    "export V=4.10; local_v=\"v$V\"\ncmake -DX=${local_v}_a -DY='$V' -DZ=a\\ b ..",
    'a=(\n  -DX=1  # one\n  "-DY=a b"\n)\na+=(-DZ=2)\ncmake "${a[@]}"',
    ': "${K:=Debug}"\nE=\ncmake -DX=$K -DY=${E:-d} -DZ=${E-d} -DW="${U:-${K}2}"',
    'X=1\nbuild() {\n  local y=2\n  cmake -DX=$X -DY=$y "-DZ=a;b"\n}\nbuild',
    "cat >/dev/null <<EOF\nit's cmake -DX=0\nEOF\ncmake -DX=1 -DY=a#b -DX=2",
    'echo "cmake -DX=0"\ncase a in\n a) true;;\nesac\n(cd . && cmake -DX="say \\"a\\"")',
]


@pytest.fixture
def flags(settings):
    return lambda text, name="f.txt": settings(f"opencv.flags: {name}", {name: text}).opencv.flags


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", SCRIPTS)
def test_every_kind_of_script_gives_the_same_flags(flags, name, saved):
    text = SAVED[saved](SCRIPTS[name])
    assert flags(text, name) == flags(text, "any.txt") == FLAGS


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("script", OF_BASH)
def test_a_script_is_read_as_bash_runs_it(flags, tmp_path, script):
    spy = f"cmake() {{ [ $1 = --build ] || printf '%s\\n' \"$@\" >{tmp_path}/given; }}\n"
    subprocess.run(["bash", "-c", spy + script], cwd=tmp_path, check=True, env={"PATH": "/bin"})
    words = (tmp_path / "given").read_text().replace("-D\n", "-D").splitlines()
    assert flags(script) == dict(word[2:].split("=", 1) for word in words if word[:2] == "-D")


@pytest.mark.parametrize(
    "text",
    [
        "me@box:~/build$ cmake -DA=1 \\\n> -DB=2 ..\n-- Configuring done",
        "C:\\src\\build>cmake -DA=1 -DB=2 ..",
        "[12:00:01] + cmake -DA=1 -DB=2 ..",
        "cmake\n  -DA=1\n  -DB=2\n  ..\nmake VERBOSE=1",
        "cmake -DA=1 \\ \n#  -DC=3 \\\n  -DB=2",
        "cmake -DA=1 -DC=3 -UC ..\ncmake -DB=2 ..",
        'export CMAKE_ARGS="-DA=1 -DB=2"\npip wheel .',
        'export CMAKE_ARGS=-DA=1\nexport CMAKE_ARGS="$CMAKE_ARGS -DB=2"\npip wheel .',
        'CMAKE_ARGS="-DA=1 -DB=2" pip wheel .',
        "CMAKE_ARGS=\"-G Ninja -DA='1' -DB=2\"\npip wheel .",
        "./build.sh --cmake_extra_defines A=1 B=2",
        'FROM x\nRUN ["cmake", "-DA=1", "-DB=2"]',
        "FROM x\nENV V 2\nRUN <<EOF\nA=1\ncmake -DA=$A -DB=$V\nEOF",
        "# escape=`\nFROM x\nARG V=2\nRUN cmake -DA=1 `\n  -DB=%V%",
        "cd /src/eigen\ncmake -DC=3 .\nmake\ncd ../opencv\ncmake -DA=1 -DB=2 .",
    ],
)
def test_forms_of_a_command(flags, text):
    assert flags(text) == {"A": "1", "B": "2"}


@pytest.mark.parametrize(
    "text",
    [
        "cmake ^\n -DKIND=%kind%",
        "set kind=Debug\nif x==y set kind=Release\ncmake -DKIND=%kind%",
        "if x==y (\nset kind=Debug\n) else (\nset kind=Release\n)\ncmake -DKIND=%kind%",
        "set kind=Debug\ngoto go\nset kind=Release\n:go\ncmake -DKIND=%kind%",
        "set /p kind=Which?\ncmake -DKIND=%kind%",
        "kind=Debug\nif [ -n $1 ]; then kind=Release; fi\ncmake -DKIND=$kind",
        "kind=Debug\n[ -n $1 ] && kind=Release\ncmake -DKIND=$kind",
        "case $1 in\na) kind=Debug;;\nb) kind=Release;;\nesac\ncmake -DKIND=$kind",
        "for kind in Debug Release; do cmake -DKIND=$kind; done",
        "kind=release\ncmake -DKIND=${kind^}",
        "$kind = 'Debug'\nif ($fast) { $kind = 'Release' }\ncmake -DKIND=$kind",
        "$kind = Get-Kind\ncmake -DKIND=$kind",
        "FROM x\nRUN kind=Debug\nRUN cmake -DKIND=$kind",
        "ARG kind=Debug\nFROM x\nRUN cmake -DKIND=$kind",
    ],
)
def test_a_value_that_only_running_would_give_is_refused(planned, text):
    assert "KIND needs a shell" in planned("opencv.flags: f.txt", {"f.txt": text}).build.conflict


def test_all_such_values_are_named_with_the_settings_that_give_them(planned):
    files = {"f.sh": "cmake -DA=$1 -DB=$(nproc) -DC=3"}
    conflict = planned("opencv.flags: f.sh", files).build.conflict
    assert "`opencv.flags.A: VALUE` and `opencv.flags.B: VALUE`" in conflict
    given = "opencv.flags: f.sh\nopencv.flags.A: 1\nopencv.flags.B: 2"
    assert not planned(given, files).build.conflict


def test_one_of_several_runs_is_chosen_by_its_line(settings, refusal):
    files = {"Dockerfile": "FROM a\nRUN cd x && \\\n cmake -DA=1 ..\nFROM b\nRUN cmake -DB=1 .."}
    assert "as in Dockerfile:2." in refusal("opencv.flags: Dockerfile", files)
    assert settings("opencv.flags: Dockerfile:2", files).opencv.flags == {"A": "1"}
    assert settings("opencv.flags: Dockerfile:5", files).opencv.flags == {"B": "1"}
    assert "Choose from 2, 5." in refusal("opencv.flags: Dockerfile:4", files)


def test_a_value_in_a_mapping_that_needs_a_shell_is_refused(planned):
    assert "KIND needs a shell" in planned("opencv.flags: {KIND: '%kind%'}").build.conflict


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ('O=-DA=1\nif x; then O="$O -DB=2"; fi\ncmake -DC=1 $O', "f.txt:2: flags: O holds flags"),
        ("if x; then\ncmake -DA=1\nelse\ncmake -DA=2\nfi", "f.txt:4: flags: the script runs CMake on lines 2, 4"),
        ("if x; then\n./b -DA=1\nelse\n./b -DA=2\nfi", "f.txt:2: flags: this line holds flags"),
        ("O=-DA=1\nif x; then\nO=-DA=2\nfi\npip wheel .", "f.txt:3: flags: O holds flags"),
        ('FROM a\nRUN export CMAKE_ARGS="-DA=1" && pip wheel .', "f.txt:2: flags: CMAKE_ARGS is set inside a RUN"),
        ("cmake -B a -DA=1\ncmake -B b -DA=2", "f.txt:2: flags: the script runs CMake"),
        ("FROM a\nRUN cmake -DA=1 ..\nFROM b\nRUN cmake -DB=1 ..", "f.txt:4: flags: the script runs CMake"),
        ("A=xxxxxxxx\n" + "A=$A$A\n" * 40, "f.txt:15: flags: A is longer than the limit"),
        ("\ncmake -DWITH_$X=1", "f.txt:2: flags: 'WITH_${X}' is not the name"),
    ],
)  # fmt: skip
def test_what_cannot_be_decided_is_refused_at_its_line(refusal, text, start):
    assert refusal("opencv.flags: f.txt", {"f.txt": text}).startswith(start)


def test_what_is_dropped_and_what_is_added_are_noted(planned):
    text = "export CXXFLAGS=-O3\ncmake -G Ninja -C own.cmake -DWITH_CUDA=ON -DCUDA_ARCH_BIN=8.6 $MORE .."
    notes = planned("cuda: 12.4\nopencv: {version: 4.10.0, flags: f.txt}", {"f.txt": text}).notes
    assert notes[0] == "Left out of f.txt: CXXFLAGS, -G Ninja, -C own.cmake, ${MORE}."
    assert notes[-1].startswith("Added to your build flags: CMAKE_BUILD_TYPE=Release")
    assert notes[-1].endswith("WITH_CUDNN=ON OPENCV_DNN_CUDA=ON.") and "WITH_CUDA" not in notes[-1]


def test_a_listed_name_that_another_line_uses_is_noted(planned):
    notes = planned("opencv: {version: 4.10.0, flags: f.txt}", {"f.txt": "A=ON\nB=$A"}).notes
    assert "Left out of f.txt: A (read as a variable)." in notes
