#!/usr/bin/env bash
# Builds the wheel, installs it in an empty folder and runs it there, away from the source tree.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# This build tree is as deep as the main one, so that ccache serves the objects that are already compiled.
python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$scratch" -C build-dir=build-wheel .
python -m pip install --quiet --root-user-action=ignore --no-deps --target "$scratch/site" "$scratch"/*.whl

cd "$scratch"
export PYTHONPATH=$scratch/site FUSEWRIGHT_CACHE_DIR=$scratch/cache
python - <<'END'
import os
from importlib.metadata import entry_points

import fusewright
import yirage

for package in (fusewright, yirage):
    assert package.__file__.startswith(os.environ["PYTHONPATH"]), package.__file__
for name in ("py.typed", "_core.pyi"):
    assert os.path.exists(os.path.join(fusewright.__path__[0], name)), name
assert "fusewright" in entry_points(group="torch_dynamo_backends").names
END
site/bin/fusewright demo --backend cpu --shape 3,70,50 --budget 0 --baseline numpy --json >/dev/null
echo "wheel: installed, and ran the demo"
