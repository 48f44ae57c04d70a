# Where every ablation starts, `bench ablate --grid` included: the base of CPTR's Table 3.
version: 1
title: Ablation
split: val
set: {stage: xe}
models:
  cptr: {resolution: 224}
