version: 1
title: CPTR's decoder on four frozen encoders
note: Only the encoder changes. The first row is that of the architectures' table.
split: test
diagnostics: false
model: cptr
rows:
  - {label: ResNet-50, set: {reads: grid}, baseline: true, main: true}
  - {label: ViT-B/16, main: true}
  - {label: DINOv2-small, set: {pretrain: facebook/dinov2-small}}
  - {label: SigLIP-base, set: {pretrain: google/siglip-base-patch16-224}}
claims:
  - {id: vit, text: CPTR's ViT beats the baselines' ResNet, row: ViT-B/16, against: [ResNet-50]}
  - {id: siglip, text: SigLIP beats CPTR's ViT, row: SigLIP-base, against: [ViT-B/16]}
finding:
  text: >-
    The encoder matters. Under CPTR's decoder, a frozen ViT beats the baselines' ResNet by {vit}
    CIDEr, and SigLIP beats that ViT by {siglip}.
  holds_if: {vit: supported, siglip: supported}
