# bench search best_search --profile flickr8k --trials 10 --seeds 2
version: 1
title: "A small decoder on a frozen SigLIP: a search, XE only"
split: val
model: cptr
set: {stage: xe, pretrain: google/siglip-base-patch16-224, decoder_layers: 2}
search:
  startup_trials: 5
  space:
    decoder_layers: [1, 2, 3]
    decoder_dim: [128, 192, 256]
    xe.lr: {low: 0.4, high: 2, log: true, relative: true} # times the profile's own
    dropout: {low: 0.05, high: 0.35}
    xe.label_smoothing: [0.0, 0.1]
