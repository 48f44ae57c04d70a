# The rows "ours" take the profile's SCST. Those of the papers take their baseline, samples and
# batch, and their ratio of SCST's rate to XE's: a quarter for CPTR, and a twentieth for FPDT.
version: 1
title: SCST by the papers' recipes and by ours
note: >-
  Each SCST run goes on from the XE run of its seed. Ours compares each of eight samples with the
  mean of the others, and was tuned on the validation split. The papers' recipes are scaled to this
  schedule, and not tuned. FPDT's paper does not say whether its reward counts the end token.
split: test
diagnostics: false
rows:
  - {group: CPTR, id: cptr, label: "CPTR, XE", model: cptr, set: {stage: xe}, baseline: true}
  - group: CPTR
    id: cptr_papers
    label: "CPTR, its paper's SCST"
    model: cptr
    set:
      stage: scst
      scst: {baseline: greedy, samples: 5, batch_images: 40, epochs: 4, lr: 1.9e-4, decay: [[3, 0.5]]}
  - {group: CPTR, id: cptr_ours, label: "CPTR, our SCST", model: cptr, set: {stage: scst}}
  - {group: FPDT, id: fpdt, label: "FPDT, XE", model: fpdt, set: {stage: xe}}
  - group: FPDT
    id: fpdt_papers
    label: "FPDT, its paper's SCST"
    model: fpdt
    set:
      stage: scst
      scst: {baseline: beam_mean, samples: 5, lr: 7.5e-5, decay: []}
    against: fpdt
  - group: FPDT
    id: fpdt_papers_no_end
    label: "FPDT, its paper's SCST, no end token"
    model: fpdt
    set:
      stage: scst
      scst: {baseline: beam_mean, samples: 5, lr: 7.5e-5, decay: [], reward_end: false}
    against: fpdt_papers
  - {group: FPDT, id: fpdt_ours, label: "FPDT, our SCST", model: fpdt, set: {stage: scst}, against: fpdt}
  - group: FPDT
    id: fpdt_ours_no_end
    label: "FPDT, our SCST, no end token"
    model: fpdt
    set: {stage: scst, scst.reward_end: false}
    against: fpdt_ours
claims:
  - {id: cptr_by_ours, text: Our SCST raises CPTR's CIDEr, row: cptr_ours, against: [cptr]}
  - {id: fpdt_by_ours, text: Our SCST raises FPDT's CIDEr, row: fpdt_ours, against: [fpdt]}
  - {id: cptr_by_papers, text: Its paper's SCST raises CPTR's CIDEr, row: cptr_papers, against: [cptr]}
  - {id: fpdt_by_papers, text: Its paper's SCST raises FPDT's CIDEr, row: fpdt_papers, against: [fpdt]}
  - id: end
    text: Under our SCST, leaving the end token out of the reward raises FPDT's CIDEr
    row: fpdt_ours_no_end
    against: [fpdt_ours]
finding:
  text: >-
    Self-critical training (SCST) by our own recipe adds {cptr_by_ours} CIDEr to CPTR, and
    {fpdt_by_ours} to FPDT. The papers' recipes, scaled down and not tuned, change them by
    {cptr_by_papers} and {fpdt_by_papers}.
  holds_if:
    cptr_by_ours: supported
    fpdt_by_ours: supported
    cptr_by_papers: toss-up
    fpdt_by_papers: toss-up
