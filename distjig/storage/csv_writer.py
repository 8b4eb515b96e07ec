"""CSV output in which a spreadsheet reads every string as text."""

import codecs
import re

import pyarrow as pa
import pyarrow.csv

from distjig.storage.paths import StoragePath

MAX_CSV_ROWS = 2**20 - 1  # the limit of Excel and LibreOffice, without the header
TEXT_PREFIX = "'"  # stops a spreadsheet from evaluating or converting a cell
_ROWS_PER_BATCH = 2**16
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_NEEDS_TEXT_PREFIX = re.compile(
    r"(?!(0|[1-9]\d{0,10})\Z)"  # a short integer is displayed and saved unchanged
    r"([=+\-@＝＋－＠#\s']"  # a formula, an error value, or `TEXT_PREFIX` itself
    r"|(true|false)$"
    r"|[\d$€£(.][\d\s.,:/%()e+\-]*([ap]m)?$"  # a number, a date or a time
    rf"|(\d+[ /\-]?{_MONTH}|{_MONTH}[ /\-]?\d)[\d ,/\-]*$)",
    re.IGNORECASE,
)


def write_csv(table: pa.Table, target: StoragePath) -> None:
    """Write `table` as UTF-8, with `TEXT_PREFIX` before each string a spreadsheet would change."""
    is_ascii = True
    for index, field in enumerate(table.schema):
        if not pa.types.is_string(field.type):
            continue
        column = table[index]
        is_constant = column[1:].equals(column[:-1])  # then only one value is converted
        texts = (column[:1] if is_constant else column).to_pylist()
        is_ascii &= all(text.isascii() for text in texts if text)
        escaped = [
            TEXT_PREFIX + text if text and _NEEDS_TEXT_PREFIX.match(text) else text
            for text in texts
        ]
        if escaped != texts:
            if is_constant:
                escaped *= len(column)
            table = table.set_column(index, field, pa.array(escaped, field.type))
    with target.open_writer() as file:
        if not is_ascii:
            file.write(codecs.BOM_UTF8)  # without it, Excel assumes the local code page
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(batch_size=_ROWS_PER_BATCH))
