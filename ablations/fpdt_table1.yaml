version: 1
title: "FPDT Table 1: online style"
note: The two papers print different values for the SCST row's CIDEr c40 (CPTR 116.0, FPDT 116.7).
published: {paper: FPDT, table: 1}
split: test
diagnostics: false
references: [5, 40]
rows:
  - {label: SCST, model: att2in}
  - {label: Up-Down, model: updown}
  - {label: RFNet, model: rfnet}
  - {label: GCN-LSTM, model: gcn_lstm}
  - {label: SGAE, model: sgae}
  - {label: AoANet, model: aoanet}
  - {label: M2 Transformer, model: m2}
  - {label: X-Transformer, model: xtransformer}
  - {label: FPDT, model: fpdt, baseline: true}
