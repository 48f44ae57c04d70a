version: 1
title: "FPDT Table 1: online style"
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
  - {label: FPDT, model: fpdt, baseline: true, main: true}
claims:
  - &online
    paper: FPDT
    text: Leads online, with 5 references
    published: "+0.2"
    row: FPDT
    references: c5
  - {<<: *online, text: "Leads online, with 40 references", published: M2 is 0.3 higher, references: c40}
