version: 1
title: "FPDT Table 3: ensembles of four"
published: {paper: FPDT, table: 3}
split: test
diagnostics: false
metrics: [BLEU-1, BLEU-4, METEOR, ROUGE-L, CIDEr, SPICE]
ensemble: 4
rows:
  - {label: SCST, model: att2in}
  - {label: GCN-LSTM, model: gcn_lstm}
  - {label: SGAE, model: sgae}
  - {label: AoANet, model: aoanet}
  - {label: M2 Transformer, model: m2}
  - {label: X-Transformer, model: xtransformer}
  - {label: FPDT, model: fpdt, baseline: true}
claims:
  - paper: FPDT
    text: Beats X-Transformer, as an ensemble
    published: "+0.3"
    row: FPDT
    against: [X-Transformer]
