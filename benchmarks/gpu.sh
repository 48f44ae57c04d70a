#!/usr/bin/env bash
# Tests the CUDA path, then times it, on generated inputs and random weights. It downloads nothing
# and starts no Java. On a machine that has only torch, timm and transformers, bring the folder that
# benchmarks/gpu_kit.sh makes.
#
#   benchmarks/gpu.sh [--cpu] [ROUNDS]
#
# `--cpu` goes through the same steps without a GPU, which checks this script and the kit.
set -euo pipefail
cd "$(dirname "$0")/.."

device=cuda
if [ "${1:-}" = --cpu ]; then
  device=cpu
  shift
fi
rounds=${1:-30}
export PYTHONPATH="$PWD:$PWD/.gpu-kit${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1

if [ $device = cuda ]; then
  python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU.")'
  export BENCH_TEST_CUDA=1
else
  export CUDA_VISIBLE_DEVICES=
fi

# A failed test does not stop the timings, because time on a rented GPU is short.
status=0
python -m pytest --noconftest -o addopts= -q tests/training/test_devices.py -k "[$device" || status=$?

python -m benchmarks beam xe narrow scst extraction --data generated --rounds $((rounds < 7 ? rounds : 7))
if [ $device = cuda ]; then
  for options in --no-compile --compile --activation-checkpointing; do
    echo "$options"
    python -m benchmarks paper --data generated --rounds "$rounds" "$options"
  done
else
  python -m benchmarks paper --data generated --rounds "$rounds" --micro-batch 4
fi
exit $status
