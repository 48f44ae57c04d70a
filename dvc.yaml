# The profile and the studies come from params.yaml. Stages compute in the store, which lies outside
# their outputs and keeps what an interrupted stage had done. docs/architecture.md has the reasons.
#
# `data` and `plan` always run, since DVC cannot watch files outside the workspace or behind a link.
# If nothing has changed they write the same keys, and DVC skips the other stages.
stages:
  data:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage data --profile ${item.profile}
    always_changed: true
    outs: ["outputs/${item.profile}/data"]

  plan:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage plan --profile ${item.profile}
    always_changed: true
    deps: ["outputs/${item.profile}/data"]
    outs: ["outputs/${item.profile}/plan"]

  # It trains the `first` models of all studies together, so that their rows can be read early.
  preview:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage preview --profile ${item.profile}
    deps: ["outputs/${item.profile}/plan"]
    outs: ["outputs/${item.profile}/preview"]

  features:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage features --profile ${item.profile}
    deps: ["outputs/${item.profile}/plan/features.json"]
    outs: ["outputs/${item.profile}/features"]

  train:
    matrix: {profile: ["${profile}"], study: "${studies}"}
    cmd: bench stage train ${item.study} --profile ${item.profile}
    deps:
      - outputs/${item.profile}/plan/first/${item.study}.json
      - outputs/${item.profile}/features
    outs: ["outputs/${item.profile}/train/${item.study}"]

  baselines:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage baselines --profile ${item.profile}
    deps:
      - outputs/${item.profile}/plan/baselines.json
      - outputs/${item.profile}/features
      - outputs/${item.profile}/preview/done # never changes: it only fixes the order
    outs: ["outputs/${item.profile}/baselines"]

  score:
    matrix: {profile: ["${profile}"]}
    cmd: bench stage score --profile ${item.profile}
    deps:
      - outputs/${item.profile}/plan
      - outputs/${item.profile}/train
      - outputs/${item.profile}/baselines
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
