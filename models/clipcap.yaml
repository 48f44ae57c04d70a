# ClipCap's variant with a Transformer for its mapping network, and a frozen GPT-2.
about:
  revision: 1
  standing: Written from the paper. Its GPT-2 equals transformers'
  vocabulary: 50260
  departures:
    - The image is the mean of the encoder's patch tokens, and not CLIP's own embedding of it.
    - GPT-2 learns tokenized lower-case captions, and reads its end of text before the first word.
    - The paper has no SCST. That phase, and the choice of an epoch, are ours.
stage: xe
vit: {pretrain: vit_base_patch32_clip_quickgelu_224.openai, resolution: 224, frozen: true}
vocabulary: {tokenizer: openai-community/gpt2, max_words: 30} # it names the decoder too
model:
  prefix_length: 10
  mapping_layers: 8
  mapping_heads: 8
  dropout: 0.0
  train_decoder: false
phases:
  xe:
    objective: xe
    epochs: 10
    lr: 2e-5
    optimizer: adamw
    warmup_steps: 5000
    batch_captions: 40
  scst:
    objective: scst
    epochs: 1
    lr: 5e-6
    batch_images: 10
    baseline: leave_one_out
    samples: 5
decode: {beam: 5}
