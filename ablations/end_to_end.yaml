version: 1
title: CPTR end to end, on a tiny ViT
note: >-
  CPTR's paper trains its ViT, and finds that pretraining is vital. This asks the same of a ViT-Tiny
  at 112 pixels, which two cores can train. From scratch it has only these photos to learn from.
split: test
model: cptr
set: {pretrain: vit_tiny_patch16_224.augreg_in21k_ft_in1k, resolution: 112}
# `bench ablate end_to_end --decide --budget 1h` chose the rows' seeds.
rows:
  - {id: pretrained, label: "Pretrained, trained", set: {vit.frozen: false}, baseline: true}
  - {id: pretrained_frozen, label: "Pretrained, frozen", set: {vit.frozen: true}}
  - id: scratch
    label: "From scratch, trained"
    # The ViT's default rate also won its trials from scratch, in learning_rates.yaml.
    set: {vit.random: true, vit.frozen: false}
    seeds: {flickr8k: 7}
  - id: scratch_frozen
    label: "From scratch, frozen"
    set: {vit.random: true, vit.frozen: true}
    against: scratch
    seeds: {flickr8k: 7}
figures: true
claims:
  - id: pretraining
    text: Pretraining helps a ViT that is trained with the decoder
    row: pretrained
    against: [scratch]
  - id: training
    text: Training a pretrained ViT beats freezing it
    row: pretrained
    against: [pretrained_frozen]
  - id: random
    text: Training a random ViT beats freezing it
    row: scratch
    against: [scratch_frozen]
finding:
  text: >-
    Pretraining matters when CPTR is trained end to end: on a tiny ViT it adds {pretraining} CIDEr.
    Training that ViT, rather than freezing it, changes CIDEr by {training}.
  holds_if: {pretraining: supported, training: supported}
  main: true
