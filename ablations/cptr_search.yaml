version: 1
extends: base
title: "CPTR: a search, XE only"
model: cptr
models: {} # the winner is tested against the paper's default, not the ablations' 224 pixels
search:
  space:
    pretrain: [scratch, vit21k, vit21k+2012]
    resolution: [224, 384]
    decoder_layers: [1, 2, 4, 6]
    decoder_dim: [512, 768]
    xe.lr: {low: 0.25, high: 4, log: true, relative: true} # times the profile's own
    dropout: {low: 0.0, high: 0.3}
