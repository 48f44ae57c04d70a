#!/usr/bin/env bash
# Tests the CUDA path, then times it. The arguments go to `python -m benchmarks`: --data PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

BENCH_TEST_CUDA=1 python -m pytest -n0 tests/test_devices.py -k cuda
python -m benchmarks beam xe scst extraction "$@"
for options in --no-compile --compile --activation-checkpointing; do
  echo "$options"
  python -m benchmarks paper --rounds 100 "$options" "$@"
done
