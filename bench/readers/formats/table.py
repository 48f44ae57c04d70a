"""Any file that is a table of images and captions: CSV, a spreadsheet, JSON records and more."""

from bench.readers.columns import choose_columns, describe_columns
from bench.readers.formats import FLICKR_TOKENS, READERS, CaptionFile, FileRecords, Reader
from bench.readers.records import as_table, has_numbered_captions, table_records


@READERS.register_module()
class AnyTable(Reader):
    position = 100

    def recognises(self, file: CaptionFile) -> bool:
        """Take whatever is left, because `read` can best say what is wrong with it."""
        return True

    def read(self, file: CaptionFile) -> FileRecords:
        table = as_table(file.content, file.path, file.wanted)
        columns = choose_columns(table, file.wanted)
        records = list(table_records(table, columns, file.wanted))
        if has_numbered_captions(table):
            return FileRecords(FLICKR_TOKENS, records)
        layout = "Table" if table.unit in ("line", "row") else "JSON records"
        note = describe_columns(table, columns, file.wanted) if table.has_header else ""
        return FileRecords(
            "Parquet with photos" if table.photos else layout, records, note, table.photos
        )
