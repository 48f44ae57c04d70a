version: 1
title: What SCST adds to XE
note: Neither paper has such a table. Each SCST run goes on from the XE run of its seed.
split: test
diagnostics: false
rows:
  - {label: "CPTR, XE", model: cptr, set: {stage: xe}, main: true}
  - {label: "CPTR, SCST", model: cptr, set: {stage: scst}, main: true}
  - {label: "FPDT, XE", model: fpdt, set: {stage: xe}, main: true}
  - {label: "FPDT, SCST", model: fpdt, set: {stage: scst}, main: true, against: "FPDT, XE"}
claims:
  - {id: cptr, text: SCST raises CPTR's CIDEr, row: "CPTR, SCST", against: ["CPTR, XE"]}
  - {id: fpdt, text: SCST raises FPDT's CIDEr, row: "FPDT, SCST", against: ["FPDT, XE"]}
finding:
  text: >-
    With this profile's recipe for it, self-critical training (SCST) adds {cptr} CIDEr to CPTR, and
    {fpdt} to FPDT.
  holds_if: {cptr: supported, fpdt: supported}
