version: 1
extends: base
title: "FPDT: the fusion threshold t, XE only"
note: The paper has no such table. It uses t = 0.6. At t = 1 nothing fuses.
model: fpdt
rows:
  - {set: {t: 0.2}, main: true}
  - {set: {t: 0.4}, main: true}
  - {set: {t: 0.6}, baseline: true, main: true}
  - {set: {t: 0.8}, main: true}
  - {set: {t: 1.0}, main: true}
figures: true
