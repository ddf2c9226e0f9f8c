#!/usr/bin/env bash
# Usage: setup.sh ENV PART...
# Installs what is missing of each part into the Python environment ENV, which it creates if need be.
#   build  what compiles and runs the package
#   check  linters, test runners, Ray, NVRTC, OpenBLAS, and Clang for AMD's GPUs
#   torch  PyTorch, with torchvision and transformers for the tests of whole models
#   triton Triton, unless PyTorch has brought its own
#   arm    a cross compiler for AArch64, and qemu-user
set -euo pipefail

env=$1
shift
python=${PYTHON:-python3}
requirements=$(dirname "$0")/requirements
torch_version=2.13
transformers_version=5.17
# The oldest that Fusewright supports.
triton_version=3.6

say() { echo "setup: $*" >&2; }
fail() { say "$*"; exit 1; }
has() { command -v "$1" >/dev/null; }
has_gpu() { has nvidia-smi && nvidia-smi -L >/dev/null 2>&1; }
has_header() { echo "#if !__has_include(<$1>)
#error
#endif" | "${CXX:-g++}" -E -x c++ - >/dev/null 2>&1; }
has_module() { "$env/bin/python" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))"; }
can_apt() { [ "$(id -u)" = 0 ] && has apt-get; }
pip_install() { "$env/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore "$@"; }

apt_install() {
  can_apt || fail "$* is missing; install it, on Debian or Ubuntu with: sudo apt-get install $*"
  say "installing $* with apt"
  [ -n "${apt_updated:-}" ] || apt-get update -qq
  apt_updated=1
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# PyPI's PyTorch brings gigabytes of CUDA libraries, and conda-forge's CPU build is a tenth of that. So a machine
# that has micromamba and no GPU gets a conda environment.
create_environment() {
  say "creating $env"
  if has micromamba && ! has_gpu; then
    micromamba create --quiet --yes --prefix "$env" --override-channels -c conda-forge python=3.12 pip numpy && return
    say "micromamba failed; using a virtual environment"
  fi
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    fail "Python 3.10 or later is needed; name one with: make PYTHON=python3.12"
  "$python" -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  "$python" -m venv "$env"
}

install_requirements() {
  local stamp=$env/fusewright-$1.txt
  cmp -s "$requirements/$1.txt" "$stamp" && return
  say "installing the $1 tools"
  pip_install -r "$requirements/$1.txt"
  cp "$requirements/$1.txt" "$stamp"
}

install_nvrtc() {
  has nvcc || [ -d /usr/local/cuda/lib64 ] || compgen -G "$env/lib/python*/site-packages/nvidia*nvrtc*" >/dev/null ||
    pip_install 'nvidia-cuda-nvrtc==13.0.*'
}

setup_build() {
  has "${CXX:-g++}" || apt_install g++
  "$env/bin/python" -m pip --version >/dev/null 2>&1 || create_environment
  "$env/bin/python" -c 'import os, sys, sysconfig as s; sys.exit(not os.path.exists(s.get_path("include") + "/Python.h"))' ||
    apt_install python3-dev
  install_requirements build
  if ! has ccache && can_apt; then apt_install ccache; fi
  if has_gpu; then install_nvrtc; fi
}

setup_check() {
  install_requirements check
  has_header gtest/gtest.h || apt_install libgtest-dev
  if can_apt && ! has clang-19; then apt_install clang-19 lld-19; fi
  if can_apt && ! ldconfig -p | grep libopenblas.so.0 >/dev/null; then apt_install libopenblas0-pthread; fi
  install_nvrtc
}

setup_torch() {
  local conda=() pip=()
  has_module torch || { conda+=("pytorch-cpu=$torch_version"); pip+=("torch==$torch_version.*"); }
  has_module torchvision || { conda+=(torchvision); pip+=(torchvision); }
  has_module transformers || { conda+=("transformers=$transformers_version"); pip+=("transformers==$transformers_version.*"); }
  [ ${#pip[@]} -gt 0 ] || return 0
  say "installing ${pip[*]}"
  if [ -d "$env/conda-meta" ] && has micromamba; then
    micromamba install --quiet --yes --prefix "$env" --override-channels -c conda-forge "${conda[@]}"
  else
    # Each torchvision wants one PyTorch, and pip would replace the one that is there.
    has_module torch && pip+=("torch==$("$env/bin/python" -c 'from importlib.metadata import version; print(version("torch"))')")
    pip_install "${pip[@]}"
  fi
}

setup_triton() {
  has_module triton && return
  say "installing Triton $triton_version"
  pip_install "triton==$triton_version.*"
}

setup_arm() {
  has aarch64-linux-gnu-g++ || apt_install g++-aarch64-linux-gnu
  has qemu-aarch64 || apt_install qemu-user
}

for part in "$@"; do
  case $part in
    build | check | torch | triton | arm) "setup_$part" ;;
    *) fail "unknown part '$part'; choose from build, check, torch, triton and arm" ;;
  esac
done
