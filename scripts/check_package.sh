#!/usr/bin/env bash
# Installs the library from build/, and builds the example against it with the CMake project of docs/install.md.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install build --prefix "$scratch/first" >/dev/null
mv "$scratch/first" "$scratch/moved"
sed -n '/^```cmake$/,/^```$/{/^```/!p}' docs/install.md >"$scratch/CMakeLists.txt"
cp examples/rms_norm_linear.cpp "$scratch/app.cpp"

cd "$scratch"
cmake -S . -B build -DCMAKE_PREFIX_PATH="$scratch/moved" >/dev/null
cmake --build build >/dev/null
FUSEWRIGHT_CACHE_DIR=$scratch/cache build/app >/dev/null
echo "CMake package: installed, and ran the example"
