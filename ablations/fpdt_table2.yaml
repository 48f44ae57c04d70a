version: 1
title: "FPDT Table 2: single models"
note: The two papers print different values for the SCST row's ROUGE-L (CPTR 55.7, FPDT 57.7).
published: {paper: FPDT, table: 2}
split: test
diagnostics: false
metrics: [BLEU-1, BLEU-4, METEOR, ROUGE-L, CIDEr, SPICE]
rows:
  - {label: SCST}
  - {label: Up-Down}
  - {label: RFNet}
  - {label: GCN-LSTM}
  - {label: SGAE}
  - {label: ORT}
  - {label: AoANet}
  - {label: M2 Transformer}
  - {label: X-Transformer}
  - {label: FPDT, model: fpdt, baseline: true}
