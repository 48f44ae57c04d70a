version: 1
title: "FPDT Table 3: ensembles of four"
published: {paper: FPDT, table: 3}
split: test
diagnostics: false
metrics: [BLEU-1, BLEU-4, METEOR, ROUGE-L, CIDEr, SPICE]
ensemble: 4
rows:
  - {label: SCST}
  - {label: GCN-LSTM}
  - {label: SGAE}
  - {label: AoANet}
  - {label: M2 Transformer}
  - {label: X-Transformer}
  - {label: FPDT, model: fpdt, baseline: true}
