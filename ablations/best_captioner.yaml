# The winner of best_search.yaml, on all training images and with one epoch of SCST.
version: 1
title: The best captioner that two cores trained
note: >-
  This is neither paper's recipe. It is CPTR's decoder on a frozen SigLIP, with settings that a
  search chose on the validation split. SigLIP learnt from captioned web images, which may include
  some of these photos.
split: test
diagnostics: false
model: cptr
set:
  data.train_images: null
  pretrain: google/siglip-base-patch16-224
  decoder_layers: 3
  decoder_dim: 256
  dropout: 0.3
  xe: {epochs: 8, lr: 3.4e-4, label_smoothing: 0.1}
  scst: {epochs: 1, lr: 1e-4, decay: []}
rows:
  - {label: "SigLIP captioner, XE", set: {stage: xe}, baseline: true}
  - {label: "SigLIP captioner, SCST", set: {stage: scst}}
finding:
  text: >-
    A captioner that follows neither paper, on a frozen SigLIP that may have seen the photos, reaches
    {SigLIP captioner, SCST} CIDEr.
