version: 1
title: "FPDT Table 1: online style"
note: The two papers print different values for the SCST row's CIDEr c40 (CPTR 116.0, FPDT 116.7).
published: {paper: FPDT, table: 1}
split: test
diagnostics: false
references: [5, 40]
rows:
  - {label: SCST}
  - {label: Up-Down}
  - {label: RFNet}
  - {label: GCN-LSTM}
  - {label: SGAE}
  - {label: AoANet}
  - {label: M2 Transformer}
  - {label: X-Transformer}
  - {label: FPDT, model: fpdt, baseline: true}
