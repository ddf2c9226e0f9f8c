#!/usr/bin/env bash
# Usage: check_install.sh [PYTHON...]
# Installs the last commit as a user would, into a clean environment of each Python, and runs the README's snippet there.
# The Pythons take turns at the three routes: a wheel, an sdist and a git URL.
set -euo pipefail

pythons=("$@")
if [ $# = 0 ]; then
  for name in python3.{10..13}; do
    if "$name" -c '' 2>/dev/null; then pythons+=("$name"); else echo "install: there is no $name" >&2; fi
  done
fi
[ ${#pythons[@]} -gt 0 ]

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet . "$scratch/source"
cd "$scratch"
sed -n '/^```python$/,/^```$/{/^```/!p}' source/README.md >readme.py

# Every build tree lies as deep in its sources, so that ccache compiles the core only once.
mkdir tmp
export TMPDIR=$scratch/tmp CCACHE_BASEDIR=$scratch CCACHE_NOHASHDIR=1 SKBUILD_BUILD_DIR=build-wheel
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH

routes=(wheel sdist git)
for ((turn = 0; turn < ${#pythons[@]} || turn < ${#routes[@]}; ++turn)); do
  route=${routes[turn % ${#routes[@]}]}
  rm -rf env dist cache source/build-wheel
  "${pythons[turn % ${#pythons[@]}]}" -m venv env
  case $route in
    wheel)
      env/bin/pip wheel --no-deps --wheel-dir dist ./source
      env/bin/pip install dist/*.whl
      ;;
    sdist)
      env/bin/pip install build
      env/bin/python -m build --sdist --outdir dist source >/dev/null
      env/bin/pip install dist/*.tar.gz
      ;;
    git) env/bin/pip install "git+file://$scratch/source" ;;
  esac
  FUSEWRIGHT_CACHE_DIR=$scratch/cache env/bin/python readme.py >/dev/null
  env/bin/fusewright doctor >/dev/null
  env/bin/pip install mypy
  env/bin/mypy --strict --no-error-summary readme.py
  echo "install: $route, $(env/bin/python --version)"
done

# The extras are gigabytes, so they are only resolved.
env/bin/pip install --dry-run --report extras.json 'fusewright[cuda,torch,triton,ray]'
for name in nvidia-cuda-nvrtc torch triton ray; do grep -q "\"name\": \"$name\"" extras.json; done
echo "install: the extras resolve"
