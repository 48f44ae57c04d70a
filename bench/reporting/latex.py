"""A study's table as it goes into a paper. `typesetting.py` makes it fit."""

from collections.abc import Sequence

from bench.evidence.facts import Estimate, signed
from bench.experiment.table import ResultRow, StudyResult
from bench.reporting.claims import ShownClaim
from bench.reporting.layout import CODE_SPAN, Column, ShownTable, TableRow
from bench.reporting.rows import footnotes_on, is_reading
from bench.reporting.tables import page_table, table_notes
from bench.reporting.typesetting import Figure, Line, Table, Text, escaped, signs, typeset
from bench.reporting.wording import departure_text, images_text

_SHORT = {**{f"BLEU-{order}": f"B-{order}" for order in range(1, 5)}, "METEOR": "M", "ROUGE-L": "R"}
_DELTA = Text("Δ")


def as_latex(result: StudyResult, claims: Sequence[ShownClaim]) -> str:
    """Return the scores, with the interval and the difference of the table's metric alone."""
    table = page_table(result)
    compared = {
        label for row in result.rows for label, each in row.measured.items() if each.against_control
    }
    deltas = [Column(result.metric, label) for label in result.labels if label in compared]
    footnotes = _footnotes(result)
    places = [at for at, column in enumerate(table.columns) if column.metric == result.metric]
    after = places[-1] + 1 if places else len(table.columns)

    lines = []
    for place, (row, line) in enumerate(zip(result.rows, table.rows, strict=True)):
        numbers = [number for number, rows in enumerate(footnotes.values(), 1) if place in rows]
        figures = [_score(place, at, table) for at in range(len(table.columns))]
        figures[after:after] = [_difference(row, column) for column in deltas]
        absent = str(line.cells[0]) if line.is_absent else ""
        lines.append(Line(line.group, _heads(line, numbers, result), figures, absent))

    short = {name: each for name, each in _SHORT.items() if name != result.metric}
    columns = [(Text(short.get(metric, metric)), label) for metric, label in table.columns]
    columns[after:after] = [(_DELTA, column.references) for column in deltas]

    notes = [_key(table, short, bool(deltas), result), *table_notes(result, table)]
    notes += [f"[{number}] {text}" for number, text in enumerate(footnotes, 1)]
    notes.remove(f"Measured on {images_text(result)}.")  # the caption says so
    caption = " ".join([f"{result.title}.", _origin(result), *_verdicts(claims)])
    return typeset(Table(table.heads, columns, lines), caption, result.name, notes)


def _score(line: int, place: int, table: ShownTable) -> Figure:
    row = table.rows[line]
    column = table.columns[place]
    cell = row.cells[place]
    if not isinstance(cell, Estimate):
        return Figure(Text(table.text(cell)))
    value = f"{cell.score:z.1f}"
    mark = row.marks.get(column, "")
    code = rf"\textbf{{{signs(value)}}}" if (line, place) in table.best else signs(value)
    has_interval = column.metric == table.lead and cell.has_interval
    interval = f"[{cell.low:z.1f}, {cell.high:z.1f}]" if has_interval else ""
    return Figure(Text(value + mark, code + escaped(mark)), interval)


def _difference(row: ResultRow, column: Column) -> Figure:
    measured = row.measured.get(column.references)
    found = measured.against_control if measured else None
    if found is None:
        return Figure(Text(""))
    value = signed(found.difference)
    return Figure(Text(value, signs(value)), found.interval())


def _heads(line: TableRow, footnotes: Sequence[int], result: StudyResult) -> list[Text]:
    """Return a row's labels, with its tags and its footnotes after the last."""
    tags = list(line.tags)
    if all(row.is_outdated for row in result.rows if row.seeds):  # then the notes say it once
        tags = [tag for tag in tags if tag != "outdated"]
    ending = "".join(f" ({tag})" for tag in tags)
    if footnotes:
        ending += f" [{','.join(map(str, footnotes))}]"
    heads = [Text(head) for head in (*line.heads[:-1], line.heads[-1] + ending)]
    if line.latex:
        rest = heads[0].plain.removeprefix(line.label)
        heads[0] = Text(heads[0].plain, f"{{{line.latex}}} {escaped(rest)}".strip())
    return heads


def _footnotes(result: StudyResult) -> dict[str, list[int]]:
    """Return the notes that bear on the comparison, with the places of the rows that have each.

    How a paper was read does not, and neither does what holds of every row, unless it is a leak.
    """
    by_text: dict[str, list[int]] = {}
    for place, row in enumerate(result.rows):
        readings = [departure_text(each) for each in row.departures if is_reading(each)]
        for text in footnotes_on(row):
            if text not in readings:
                by_text.setdefault(CODE_SPAN.sub(r"\1", text), []).append(place)
    measured = sum(bool(row.seeds) for row in result.rows)
    is_leaked = any(map(result.is_leaked, result.rows))
    return {text: rows for text, rows in by_text.items() if len(rows) < measured or is_leaked}


def _key(table: ShownTable, short: dict[str, str], has_delta: bool, result: StudyResult) -> str:
    """Say what the columns' short names stand for."""
    shown = {column.metric for column in table.columns} & short.keys()
    names = ["B: BLEU"] if any(name.startswith("BLEU") for name in shown) else []
    names += [f"{short[name]}: {name}" for name in ("METEOR", "ROUGE-L") if name in shown]
    sentences = [f"{'; '.join(names)}."] if names else []
    if has_delta:
        sentences.append(f"Δ is {result.metric} minus the control row's, paired over images.")
    return " ".join(sentences)


def _origin(result: StudyResult) -> str:
    if not result.profile:
        return f"Measured on {images_text(result)}."
    text = f"Measured with the {result.profile} profile on {images_text(result)}."
    if result.data.is_demo:
        return f"{text} These numbers are no evidence about real photos."
    if result.published and not result.is_papers_data:
        return f"{text} These are not the paper's data or numbers."
    return text


def _verdicts(claims: Sequence[ShownClaim]) -> list[str]:
    sentences = []
    for each in claims:
        verdict = each.verdict
        details = [each.outcome] if verdict.verdict == "inconclusive" else []
        details += each.cautions if verdict.verdict != "not run" else []
        ending = f" ({'; '.join(details)})" if details else ""
        sentences.append(f"“{verdict.claim.text}” is {verdict.verdict}{ending}.")
    for basis in dict.fromkeys(each.basis for each in claims if each.has_stand_ins):
        sentences.append(f"This is no test of the claim, as it ran {basis}.")
    return sentences
