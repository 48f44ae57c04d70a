# The profile and the studies come from params.yaml. Stages compute in the store, which lies outside
# their outputs and keeps what an interrupted stage had done. docs/architecture.md has the reasons.
stages:
  # It always runs, since DVC cannot watch files outside the workspace or behind a link. If nothing
  # has changed it writes the same keys, and DVC skips the other stages.
  plan:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage plan --profile ${item.profile}
    always_changed: true
    outs: ["outputs/${item.profile}/plan"]
    meta: {version: 2} # `bench init --renew .` renews a file of another version

  features:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage features --profile ${item.profile}
    deps: ["outputs/${item.profile}/plan/features.json"]
    outs: ["outputs/${item.profile}/features"]

  # The `first` models come first, and their rows can be read in the report while the others train.
  train:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage train --profile ${item.profile}
    deps: ["outputs/${item.profile}/plan/train.json", "outputs/${item.profile}/features"]
    outs: ["outputs/${item.profile}/train"]

  score:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage score --profile ${item.profile}
    deps: ["outputs/${item.profile}/plan", "outputs/${item.profile}/train"]
    outs: ["outputs/${item.profile}/score"]

  report:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage report --profile ${item.profile}
    params: [studies]
    deps:
      - outputs/${item.profile}/score
      - ablations
      - bench/reporting # in the checkout only
    outs: ["reports/${item.profile}", "outputs/${item.profile}/views"]

# What `dvc metrics show`, `dvc plots show` and `dvc exp show` read (docs/dvc.md).
params: ["outputs/${profile}/views/changed.json"]
metrics: ["outputs/${profile}/views/scores.json"]
plots:
  - Training curves:
      template: curves
      x: epoch
      y: {"outputs/${profile}/views/curves.json": validation CIDEr}
  - Sweeps, with 95% intervals:
      template: sweeps
      x: value
      y: {"outputs/${profile}/views/sweeps.json": score}
