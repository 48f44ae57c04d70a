version: 1
title: "FPDT Table 2: single models"
published: {paper: FPDT, table: 2}
split: test
diagnostics: false
metrics: [BLEU-1, BLEU-4, METEOR, ROUGE-L, CIDEr, SPICE]
rows:
  - {label: SCST, model: att2in}
  - {label: Up-Down, model: updown}
  - {label: RFNet, model: rfnet}
  - {label: GCN-LSTM, model: gcn_lstm}
  - {label: SGAE, model: sgae}
  - {label: ORT, model: ort}
  - {label: AoANet, model: aoanet}
  - {label: M2 Transformer, model: m2}
  - {label: X-Transformer, model: xtransformer}
  - {label: FPDT, model: fpdt, baseline: true, main: true}
claims:
  - id: beats
    paper: FPDT
    text: Beats X-Transformer, singly
    published: "+0.4"
    row: FPDT
    against: [X-Transformer]
finding:
  text: >-
    FPDT is {beats} CIDEr ahead of X-Transformer, its paper's closest rival. Here that one scores
    {X-Transformer}, beside {RFNet} for RFNet and {FPDT} for FPDT.
  holds_if: {beats: ahead}
