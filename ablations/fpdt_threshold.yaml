version: 1
extends: base
title: "FPDT: the fusion threshold t, XE only"
note: The paper has no such table. It uses t = 0.6. At t = 1 nothing fuses.
model: fpdt
grid:
  t: [0.2, 0.4, 0.6, 0.8, 1.0]
