version: 1
extends: base
title: "FPDT: its parts switched off, XE only"
note: The paper has no such table.
model: fpdt
rows:
  - {label: FPDT, main: true}
  - {label: Without fusion, set: {fusion: false}, main: true}
  - {label: Without the parallel input, set: {parallel_input: false}, main: true}
  - {label: Grid only, set: {features: grid}, main: true}
  - {label: Regions only, set: {features: regions}, main: true}
  - label: Plain Transformer on regions
    model: transformer # with FPDT's layers, so that only FPDT's additions are missing
    set: {pre_norm: false, attention_dropout: 0.0, feature_dropout: null, xavier: false}
    main: true
claims:
  - {paper: FPDT, id: fusion, text: Feature fusion helps, row: FPDT, against: [Without fusion]}
  - paper: FPDT
    id: parallel
    text: The parallel input helps
    row: FPDT
    against: [Without the parallel input]
finding:
  text: >-
    Neither of FPDT's two ideas is shown to help or to harm. Fusion changes CIDEr by {fusion}, and the
    parallel input by {parallel}.
  holds_if: {fusion: toss-up, parallel: toss-up}
