version: 1
extends: base
title: "FPDT: a search, XE only"
model: fpdt
search:
  space:
    t: {low: 0.2, high: 1.0}
    decoder_layers: [1, 2, 3, 4, 6]
    decoder_dim: [512, 768]
    xe.lr: {low: 0.25, high: 4, log: true, relative: true} # times the profile's own
    dropout: {low: 0.0, high: 0.3}
