"""One project's packages and one build's flags, in each format that people bring them in."""

LINUX, MAC = 'sys_platform != "darwin"', 'sys_platform == "darwin"'
INDEX = "https://example.invalid/simple"
HASH = "sha256:" + "0" * 64

REQUIREMENTS = f"""\
# a comment
onnxruntime==1.19.2; {MAC}
onnxruntime==1.18.1 ; \\
    {LINUX} \\
    --hash={HASH}
    # via the project
tqdm==4.66.5
"""
PYPROJECT = f"""\
[project]
name = "gate-camera"
version = "0.1.0"
requires-python = ">=3.9"
dependencies = [
    'onnxruntime==1.19.2; {MAC}',
    'onnxruntime==1.18.1; {LINUX}',
    "tqdm==4.66.5",
]

[project.optional-dependencies]
images = ["pillow==10.4.0"]
all = ["gate-camera[images]"]

[dependency-groups]
dev = ["iniconfig==2.0.0"]
"""
POETRY_PROJECT = """\
[tool.poetry]
name = "gate-camera"

[tool.poetry.dependencies]
python = "^3.9"
onnxruntime = [
    {version = "1.19.2", platform = "darwin"},
    {version = "1.18.1", markers = "sys_platform != 'darwin'"},
]
tqdm = "4.66.5"
pillow = {version = "10.4.0", optional = true}

[tool.poetry.extras]
images = ["pillow"]

[tool.poetry.group.dev.dependencies]
iniconfig = "2.0.0"
"""
# Each package with its version, its marker, and the extra or group that brings it.
LOCKED = [
    ("iniconfig", "2.0.0", "", "dev"),
    ("onnxruntime", "1.18.1", LINUX, ""),
    ("onnxruntime", "1.19.2", MAC, ""),
    ("pillow", "10.4.0", "", "images"),
    ("tqdm", "4.66.5", "", ""),
]
_FROM = f'source = {{ registry = "{INDEX}" }}'
UV_LOCK = f"""\
version = 1
requires-python = ">=3.9"
resolution-markers = ['{LINUX}', '{MAC}']

[[package]]
name = "gate-camera"
version = "0.1.0"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "onnxruntime", version = "1.18.1", {_FROM}, marker = '{LINUX}' }},
    {{ name = "onnxruntime", version = "1.19.2", {_FROM}, marker = '{MAC}' }},
    {{ name = "tqdm" }},
]

[package.optional-dependencies]
images = [{{ name = "pillow" }}]

[package.dev-dependencies]
dev = [{{ name = "iniconfig" }}]

[package.metadata.requires-dev]
dev = [{{ name = "iniconfig" }}]
""" + "".join(f'\n[[package]]\nname = "{n}"\nversion = "{v}"\n{_FROM}\n' for n, v, _, _ in LOCKED)
_OF_POETRY = {"images": 'extra == "images"'}
POETRY_LOCK = (
    "".join(
        f'[[package]]\nname = "{name}"\nversion = "{version}"\npython-versions = ">=3.8"\n'
        f'groups = ["{"dev" if choice == "dev" else "main"}"]\n'
        f"markers = '{_OF_POETRY.get(choice, marker)}'\n\n"
        for name, version, marker, choice in LOCKED
    )
    + '[extras]\nimages = ["pillow"]\n\n'
    + '[metadata]\nlock-version = "2.1"\npython-versions = "^3.9"\ncontent-hash = "0"\n'
)
_OF_PYLOCK = {"images": '"images" in extras', "dev": '"dev" in dependency_groups'}
PYLOCK = (
    'lock-version = "1.0"\ncreated-by = "tests"\nextras = ["images"]\ndependency-groups = ["dev"]\n'
) + "".join(
    f'\n[[packages]]\nname = "{name}"\nversion = "{version}"\nindex = "{INDEX}"\n'
    + (f"marker = '{_OF_PYLOCK.get(choice, marker)}'\n" if marker or choice else "")
    + f'wheels = [{{url = "{INDEX}/{name}-{version}-py3-none-any.whl", hashes = {{sha256 = "{HASH[7:]}"}}}}]\n'
    for name, version, marker, choice in LOCKED
)
CONDA = f"""\
name: gate
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip:
    - onnxruntime==1.19.2; {MAC}
    - onnxruntime==1.18.1; {LINUX}
    - tqdm==4.66.5
    - -e .
prefix: /home/me/envs/gate
"""
CONDA_LIST = """\
# platform: linux-64
onnxruntime=1.18.1=pypi_0
python=3.11.9=hb806964_0_cpython
tqdm=4.66.5=pypi_0
"""
CONDA_TABLE = """\
# packages in environment at /opt/envs/gate:
#
# Name        Version              Build  Channel
gate          0.1.0                dev_0    <develop>
onnxruntime   1.18.1              pypi_0    pypi
python        3.11.9  hb806964_0_cpython    conda-forge
tqdm          4.66.5              pypi_0    pypi
"""
PIP_LIST = """\
Package     Version Editable project location
----------- ------- -------------------------
gate        0.1.0   /home/me/gate
onnxruntime 1.18.1
tqdm        4.66.5

[notice] A new release of pip is available: 24.0 -> 24.2
"""
PACKAGE_FILES = {
    "requirements.txt": REQUIREMENTS,
    "pyproject.toml": PYPROJECT,
    "poetry/pyproject.toml": POETRY_PROJECT,
    "uv.lock": UV_LOCK,
    "poetry.lock": POETRY_LOCK,
    "pylock.toml": PYLOCK,
    "environment.yml": CONDA,
    "conda.txt": CONDA_LIST,
    "conda-table.txt": CONDA_TABLE,
    "pip.txt": PIP_LIST,
}

FLAGS = {"CMAKE_BUILD_TYPE": "Release", "WITH_TBB": "ON", "CMAKE_CXX_FLAGS": "-O2 -g"}
SCRIPTS = {
    "build.sh": """\
#!/bin/bash
set -euo pipefail
kind=${1:-Release}
OPTIONS="
  -D WITH_TBB=ON"
more=(-DCMAKE_CXX_FLAGS="-O2 -g")  # it's one flag
if [ ! -d opencv ]; then git clone "$URL"; fi
mkdir -p build && cd build
cmake -DCMAKE_BUILD_TYPE="$kind" $OPTIONS \\
  "${more[@]}" .. 2>&1 | tee log
cmake --build . -j"$(nproc)"
""",
    "build.bat": """\
@echo off
rem cmake -DWITH_TBB=OFF ..
set "kind=Release"
if not defined TBB set TBB=ON
set options=-DWITH_TBB=%tbb% -DCMAKE_CXX_FLAGS="-O2 -g"
if not exist build (
  mkdir build
)
"C:\\Program Files\\CMake\\bin\\cmake.exe" ^
  -DCMAKE_BUILD_TYPE=%kind% ^
  %options% ..\\opencv
""",
    "build.ps1": """\
$Kind = "Release"
$options = @(
  "-DWITH_TBB=ON",  # threads
  "-DCMAKE_BUILD_TYPE=$kind"
)
$options += '-DCMAKE_CXX_FLAGS=-O2 -g'
if (-not (Test-Path build)) { mkdir build }
cmake @options `
  ..\\opencv
""",
    "Dockerfile": """\
ARG KIND=Release
FROM debian:12 AS tools
ENV TBB=ON OPTIMISE="-O2 -g"
RUN apt-get install -y cmake
FROM tools
ARG KIND
WORKDIR /src/opencv/build
RUN --mount=type=cache,target=/ccache cmake -D CMAKE_BUILD_TYPE=$KIND \\
    # threads
    -D WITH_TBB=${TBB} \\

    -D CMAKE_CXX_FLAGS="$OPTIMISE" .. && make -j4
""",
}
