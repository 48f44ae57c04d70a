# Each family of models gets three trials, on one of its members and on the validation split. The
# `flickr8k` profile gives the whole family the rate that won. FPDT takes M2's, and has no trial.
# bench ablate learning_rates --profile flickr8k
version: 1
title: Learning-rate trials, three for each family
note: They chose the rates of all other tables. With one seed each, they support no claim.
split: val
seeds: 1
diagnostics: false
metrics: [BLEU-4, METEOR, ROUGE-L, CIDEr]
rows:
  - {group: LSTMs without attention, label: "LSTM, 2e-3", model: lstm, set: {xe.lr: 2e-3}, against: "LSTM, 4e-3"}
  - {group: LSTMs without attention, label: "LSTM, 4e-3", model: lstm, set: {xe.lr: 4e-3}}
  - {group: LSTMs without attention, label: "LSTM, 8e-3", model: lstm, set: {xe.lr: 8e-3}, against: "LSTM, 4e-3"}
  - {group: LSTMs with attention, label: "Up-Down, 2e-3", model: updown, set: {xe.lr: 2e-3}, against: "Up-Down, 4e-3"}
  - {group: LSTMs with attention, label: "Up-Down, 4e-3", model: updown, set: {xe.lr: 4e-3}}
  - {group: LSTMs with attention, label: "Up-Down, 8e-3", model: updown, set: {xe.lr: 8e-3}, against: "Up-Down, 4e-3"}
  - {group: Transformers with an encoder, label: "M2, 7.5e-4", model: m2, set: {xe.lr: 7.5e-4}, against: "M2, 1.5e-3"}
  - {group: Transformers with an encoder, label: "M2, 1.5e-3", model: m2, set: {xe.lr: 1.5e-3}}
  - {group: Transformers with an encoder, label: "M2, 3e-3", model: m2, set: {xe.lr: 3e-3}, against: "M2, 1.5e-3"}
  - {group: Bilinear attention, label: "X-Transformer, 7.5e-4", model: xtransformer, set: {xe.lr: 7.5e-4}, against: "X-Transformer, 1.5e-3"}
  - {group: Bilinear attention, label: "X-Transformer, 1.5e-3", model: xtransformer, set: {xe.lr: 1.5e-3}}
  - {group: Bilinear attention, label: "X-Transformer, 3e-3", model: xtransformer, set: {xe.lr: 3e-3}, against: "X-Transformer, 1.5e-3"}
  - {group: CPTR's decoder, label: "CPTR, 7.5e-4", model: cptr, set: {reads: regions, xe.lr: 7.5e-4}, against: "CPTR, 1.5e-3"}
  - {group: CPTR's decoder, label: "CPTR, 1.5e-3", model: cptr, set: {reads: regions, xe.lr: 1.5e-3}, baseline: true}
  - {group: CPTR's decoder, label: "CPTR, 3e-3", model: cptr, set: {reads: regions, xe.lr: 3e-3}, against: "CPTR, 1.5e-3"}
  - group: A tiny ViT from scratch
    label: "ViT-Tiny, 1.25e-5"
    model: cptr
    set:
      vit: {pretrain: vit_tiny_patch16_224.augreg_in21k_ft_in1k, random: true, resolution: 112, frozen: false}
      xe.encoder_lr: 1.25e-5
    against: "ViT-Tiny, 5e-5"
  - group: A tiny ViT from scratch
    label: "ViT-Tiny, 5e-5"
    model: cptr
    set:
      vit: {pretrain: vit_tiny_patch16_224.augreg_in21k_ft_in1k, random: true, resolution: 112, frozen: false}
      xe.encoder_lr: 5e-5
  - group: A tiny ViT from scratch
    label: "ViT-Tiny, 2e-4"
    model: cptr
    set:
      vit: {pretrain: vit_tiny_patch16_224.augreg_in21k_ft_in1k, random: true, resolution: 112, frozen: false}
      xe.encoder_lr: 2e-4
    against: "ViT-Tiny, 5e-5"
