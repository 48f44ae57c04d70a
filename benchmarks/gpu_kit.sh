#!/usr/bin/env bash
# Puts into .gpu-kit/ the few packages that benchmarks/gpu.sh needs beside torch, timm and
# transformers. Run it where there is a network, and copy the checkout to the machine with the GPU.
#
#   benchmarks/gpu_kit.sh [PYTHON_VERSION]    that machine's version, by default 3.12
set -euo pipefail
cd "$(dirname "$0")/.."
uv=${UV:-uv}
locked=$(mktemp)
trap 'rm -f "$locked"' EXIT

"$uv" export --locked --quiet --no-hashes --no-emit-project >"$locked"
rm -rf .gpu-kit
"$uv" pip install --quiet --target .gpu-kit --no-deps --constraint "$locked" \
  --python-version "${1:-3.12}" --python-platform x86_64-manylinux_2_28 \
  pydantic pydantic-core annotated-types typing-inspection typing-extensions ruamel.yaml \
  mmengine-lite addict termcolor yapf platformdirs beautifulsoup4 soupsieve pycocoevalcap \
  pytest pluggy iniconfig

# Of pycocoevalcap, only the Python files are needed. Its jars and data are 100 MB.
find .gpu-kit/pycocoevalcap -type f ! -name '*.py' -delete
du -sh .gpu-kit
