version: 1
extends: base
title: "CPTR Table 3: ablations, XE only"
published: {paper: CPTR, table: 3}
metrics: [BLEU-4, METEOR, ROUGE-L, CIDEr]
model: cptr
rows:
  - set: {pretrain: scratch, resolution: 224, decoder_layers: 4, decoder_dim: 768}
  - set: {pretrain: vit21k, resolution: 224, decoder_layers: 4, decoder_dim: 768}
  - set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 4, decoder_dim: 768}
    baseline: true
  - set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 1, decoder_dim: 768}
  - set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 2, decoder_dim: 768}
  - set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 6, decoder_dim: 768}
  - set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 4, decoder_dim: 512}
  - set: {pretrain: vit21k+2012, resolution: 384, decoder_layers: 4, decoder_dim: 768}
