#!/bin/sh
# The steps of a generated Dockerfile: step.sh NAME ARGUMENT... Values arrive as arguments and
# are never parsed as shell.
set -eu
home=/opt/matrix

# Package index settings may contain credentials. Docker keeps only its proxy arguments out of the
# image history and the cache keys, so the settings are passed in ftp_proxy.
case ${ftp_proxy:-} in
matrix:*)
  eval "$(printf %s "${ftp_proxy#matrix:}" | base64 -d)"
  unset ftp_proxy
  ;;
esac
apt_options=
if [ -s $home/ca.pem ]; then
  export SSL_CERT_FILE=$home/ca.pem PIP_CERT=$home/ca.pem GIT_SSL_CAINFO=$home/ca.pem
  apt_options=-oAcquire::https::CAInfo=$home/ca.pem
fi
export UV_NO_CACHE=1 UV_NO_PROGRESS=1 UV_NO_CONFIG=1 UV_PYTHON_INSTALL_DIR=$home/python
export PIP_DISABLE_PIP_VERSION_CHECK=1 XDG_CACHE_HOME=/tmp/matrix-cache
uv=$home/tools/bin/uv

fail() {
  echo "error: $*" >&2
  exit 1
}

step_apt() {
  command -v apt-get >/dev/null || fail "the base image has no apt-get. Use a base image that already has these packages: $*"
  dpkg -s "$@" >/dev/null 2>&1 && return
  apt-get $apt_options update -qq
  # No upgrades: a CUDA image pins its cuDNN, and the newer cuDNN in apt is for another CUDA
  # version.
  DEBIAN_FRONTEND=noninteractive apt-get $apt_options install -y -qq --no-install-recommends \
    --no-upgrade "$@"
  rm -rf /var/lib/apt/lists/*
}

step_tools() {
  python3 -c 'import ensurepip' 2>/dev/null || step_apt ca-certificates python3 python3-venv
  python3 -c 'import os, sys; print(os.path.realpath(sys.executable))' >$home/system-python
  # Run pip directly from the wheel that Python bundles, which saves the time to install pip.
  pip=$(python3 -c 'import ensurepip, glob, os
folders = os.path.dirname(ensurepip.__file__) + "/_bundled", "/usr/share/python-wheels"
print(*[w for f in folders for w in glob.glob(f + "/pip-*.whl")][:1])')
  if [ -n "$pip" ] && python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
    python3 "$pip/pip" install -q --no-cache-dir --target $home/tools uv
  else
    python3 -m venv $home/tools
    $home/tools/bin/pip install -q --no-cache-dir uv
  fi
}

# with PACKAGE COMMAND...: runs a command with a temporary package, which is not left in the image.
with() {
  package=$1
  shift
  $uv run -q --no-project --isolated --python "$(cat $home/system-python)" --with "$package" "$@"
}

step_conda() {
  with py-rattler python $home/conda_install.py "$@"
}

# step_python SOURCE VERSION: makes the virtualenv. VERSION may be empty.
step_python() {
  source=$1 version=$2 python=$(cat $home/system-python)
  found=$("$python" -c 'import platform; print(platform.python_version())')
  case $found. in "${version:+$version.}"*) fits=yes ;; *) fits= ;; esac
  if [ "$source" = uv ]; then
    python=${version:-3}
    export UV_MANAGED_PYTHON=1
  elif [ -z "$fits" ] && [ "$source" = system ]; then
    step_apt "python$version"
    python=/usr/bin/python$version
  elif [ -z "$fits" ]; then
    step_conda $home/python conda-forge "python=$version"
    python=$home/python/bin/python
  fi
  $uv venv -q --python "$python" $home/env
}

step_install() {
  $uv pip install --python $home/env/bin/python "$@"
}

step_install_into() {
  folder=$1 python=$2
  shift 2
  $uv pip install --python "$(command -v "$python")" --target "$folder" "$@"
}

# The import compiles bytecode only for the modules in use. If the import fails, the worker reports
# the error later.
step_runtime() {
  module=$1
  shift
  step_install "$@"
  $home/env/bin/python -c "import sys; sys.modules['openvino_telemetry'] = None; import $module" \
    2>/dev/null || true
}

# step_excluding NAMES REQUIREMENT...: installs without the dependencies in NAMES.
step_excluding() {
  echo "$1" | tr ' ' '\n' >$home/excludes.txt
  shift
  step_install --excludes $home/excludes.txt "$@"
}

step_compilers() {
  step_apt "$@"
  headers='import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))'
  $home/env/bin/python -c "$headers" ||
    step_apt "$($home/env/bin/python -c 'import sys; print("python%d.%d-dev" % sys.version_info[:2])')"
}

# As with wheels, the first index that has a matching release is used.
step_source_release() {
  found=
  set -f
  for index in ${UV_INDEX:-} "${UV_DEFAULT_INDEX:-}"; do
    with unearth unearth --no-binary --download /src ${index:+-i "$index"} "$1" >/dev/null &&
      found=yes && break
  done
  set +f
  [ -n "$found" ] || fail "no index has the sources of $1"
  tar -xzf /src/*.tar.gz -C /src --strip-components=1
  rm /src/*.tar.gz
}

# step_source_git FOLDER URL REF
step_source_git() {
  git init -q "$1"
  git -C "$1" fetch -q --depth 1 -- "$2" "$3"
  git -C "$1" checkout -q FETCH_HEAD
  git -C "$1" submodule -q update --init --recursive --depth 1
}

# A failed compile does not fail its Docker stage, so that the compiler cache can be saved. The
# later step `compiled` fails instead.
step_compile() {
  name=$1
  shift
  mkdir -p /ccache
  ccache --zero-stats >/dev/null
  "$@" || { mkdir -p "$home/$name" && touch "$home/$name/failed"; }
}

step_compiled() {
  [ ! -e "$home/$1/failed" ] || exit 1
}

step_onnxruntime() {
  export PATH=$home/env/bin:$PATH
  # CMake 4 rejects the dependencies of older onnxruntime releases.
  step_install 'cmake<4' numpy packaging setuptools wheel &&
    python $home/build_onnxruntime.py /src/onnxruntime $home/onnxruntime "$@"
}

step_use_onnxruntime() {
  step_compiled onnxruntime
  step_runtime onnxruntime $home/onnxruntime/*.whl "$@"
}

step_use_opencv() {
  step_compiled opencv
  # shellcheck disable=SC2046
  step_apt $(cat $home/opencv/system-packages.txt)
  echo $home/opencv/python >"$($home/env/bin/python -c 'import site; print(site.getsitepackages()[0])')/opencv.pth"
  step_libraries $home/opencv/lib
}

step_libraries() {
  for pattern; do ls -d $pattern; done >>/etc/ld.so.conf.d/000-matrix.conf
  ldconfig
}

step_link_nvrtc() {
  $home/env/bin/python $home/link_nvrtc.py /usr/local/cuda/lib64 $home/cuda/lib "$home/cuda/nvidia/*/lib"
  ldconfig
}

# Copies Python together with its dynamic loader and libraries, for use in an image without Python.
step_portable() {
  python=$(cat $home/system-python)
  library=$("$python" -c 'import os; print(os.path.dirname(os.__file__))')
  mkdir -p /portable/bin /portable/lib
  cp "$python" /portable/bin/python3
  cp -rL "$library" /portable/lib/ 2>/dev/null || true
  rm -rf /portable/lib/*/test /portable/lib/*/site-packages /portable/lib/*/config-*
  # The copy is mounted read-only, so without this step every start would compile its imports.
  "$python" -m compileall -qq -f -j0 --invalidation-mode unchecked-hash /portable/lib || true
  ldd "$python" "$library"/lib-dynload/*.so | grep -o '/[^ ]* (0x' | cut -d' ' -f1 | sort -u |
    xargs -I{} cp -L {} /portable/lib/
  cp /portable/lib/ld-*.so* /portable/loader
}

step=$1
shift
"step_$step" "$@"
rm -rf $XDG_CACHE_HOME
