#!/usr/bin/env bash
# Builds the C++ tests in FOLDER/address with ASan and UBSan, and in FOLDER/thread with TSan, and runs them.
set -euo pipefail

folder=$1
jobs=$2
export FUSEWRIGHT_UNITY=1

# With -O1 they would take twice as long to compile.
build() {
  cmake -S . -B "$folder/$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Sanitized -DFUSEWRIGHT_TESTS=ON \
    -DFUSEWRIGHT_PYTHON=OFF -DPython_EXECUTABLE="$(command -v python)" -DCMAKE_CXX_FLAGS="-Og -g1 $2"
  cmake --build "$folder/$1" --parallel "$jobs" --target "${@:3}"
}

build address "-fsanitize=address,undefined -fno-sanitize-recover=all" all
# The mock GPU counts its resources itself, and code stays on a device for good.
echo "leak:mock_gpu.cpp" >"$folder/leaks.txt"
export LSAN_OPTIONS="suppressions=$folder/leaks.txt"
# The emulator's tests throw on the stacks of its fibers, which ASan cannot follow.
ctest --test-dir "$folder/address" --parallel "$jobs" --timeout 3600 --output-on-failure --exclude-regex emulator
for target in interpreter cpu emulated-sm_90a; do
  "$folder/address/tests/fuzz" --on $target --count 20 --jobs "$jobs"
done

build thread -fsanitize=thread runtime_test driver_test
export TSAN_OPTIONS="halt_on_error=1 die_after_fork=0"
# TSan does not see the barriers of the system's OpenMP library.
"$folder/thread/tests/runtime_test" --gtest_filter='-*OpenMp*'
"$folder/thread/tests/driver_test"
