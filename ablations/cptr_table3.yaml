version: 1
extends: base
title: "CPTR Table 3: ablations, XE only"
published: {paper: CPTR, table: 3}
metrics: [BLEU-4, METEOR, ROUGE-L, CIDEr]
model: cptr
rows:
  - id: scratch
    set: {pretrain: scratch, resolution: 224, decoder_layers: 4, decoder_dim: 768}
    main: true
  - id: vit21k
    set: {pretrain: vit21k, resolution: 224, decoder_layers: 4, decoder_dim: 768}
    main: true
  - id: base
    set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 4, decoder_dim: 768}
    main: true
    baseline: true
  - id: one
    set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 1, decoder_dim: 768}
    main: true
  - id: two
    set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 2, decoder_dim: 768}
    main: true
  - id: six
    set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 6, decoder_dim: 768}
    main: true
  - id: narrow
    set: {pretrain: vit21k+2012, resolution: 224, decoder_layers: 4, decoder_dim: 512}
    main: true
  - id: large
    set: {pretrain: vit21k+2012, resolution: 384, decoder_layers: 4, decoder_dim: 768}
    main: true
claims:
  - {paper: CPTR, text: Pretraining is vital, published: 45.5 to 110.6, row: vit21k, against: [scratch]}
  - paper: CPTR
    text: Fine-tuning the ViT on ImageNet 2012 helps
    published: "+1.0"
    row: base
    against: [vit21k]
  - {paper: CPTR, text: 384 pixels beat 224, published: "+4.9", row: large, against: [base]}
  - paper: CPTR
    text: Decoder depth and width matter little
    published: all within 0.7
    row: base
    against: [one, two, six, narrow]
    within: 1.0
  - paper: CPTR
    text: 4 layers of 768 is best
    published: "+0.4"
    row: base
    against: [one, two, six, narrow]
