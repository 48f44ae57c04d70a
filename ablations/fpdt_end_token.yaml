version: 1
title: FPDT with and without the end token in its reward
note: >-
  The paper does not say which it did. The code that it follows leaves the end token out, which
  can raise CIDEr, and is paid for with endings such as "on a". Each run's page counts those.
split: test
diagnostics: false
model: fpdt
seeds: 3
rows:
  - {label: End token rewarded, set: {stage: scst}}
  - {label: End token left out, set: {stage: scst, scst.reward_end: false}}
