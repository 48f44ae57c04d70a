"""A report replaces and deletes only what captionbench wrote."""

import pytest

from bench.errors import UserError
from bench.reporting.site import Folder


def test_a_users_files_outlive_every_kind_of_report(workspace, bench):
    text = (workspace / "params.yaml").read_text()
    start, end = text.index("studies:"), text.index("first:")
    (workspace / "params.yaml").write_text(f"{text[:start]}studies: [mine]\n{text[end:]}")
    (workspace / "ablations/mine.yaml").write_text("title: T\nmodel: fpdt\nset: {stage: xe}")
    commands = [["report"], ["report", "--snapshot"], ["report", "--from-snapshot"]]
    for command in (["stage", "plan"], ["stage", "train"], ["stage", "score"], *commands):
        assert bench(*command).status == 0
    assert "an output of DVC" in (workspace / "reports/tiny/README.txt").read_text()

    folders = ["tiny", "_runs", "snapshots/tiny", "snapshots/tiny.with-photos"]
    names = ["notes.md", "plots/mine.svg", "runs/mine.html", "photos/me.jpg", "data/raw.csv"]
    theirs = [workspace / "reports" / folder / name for folder in folders for name in names]
    theirs.append(workspace / "reports/index.html")
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    for command in commands:
        assert bench(*command).status == 0
    assert [file for file in theirs if not file.exists() or file.read_text() != "mine"] == []
    assert "snapshots/tiny" in (workspace / "reports/all-reports.html").read_text()


def test_our_stale_files_go_and_an_edited_one_is_neither_replaced_nor_deleted(tmp_path):
    first = Folder(tmp_path)
    for name in ("a.tex", "b.tex", "c.tex", "runs/d.html"):
        first.write(name, b"ours\n")
    (tmp_path / "a.tex").write_bytes(b"edited")
    (tmp_path / "b.tex").write_bytes(b"ours\r\n")  # as git may check it out

    second = Folder(tmp_path)
    with pytest.raises(UserError, match=r"a\.tex is in the report's way"):
        second.write("a.tex", b"new")
    second.write("b.tex", b"new")
    second.sweep()
    left = {file.name: file.read_bytes() for file in tmp_path.glob("[!.]*")}
    assert left == {"a.tex": b"edited", "b.tex": b"new"}
