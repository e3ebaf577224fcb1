"""Streaming the records of a public data set, in the formats that such sets come in."""

import contextlib
import csv
import io
from collections.abc import Iterator

import ijson
from etils import epath

from gear_jax import extras, files
from gear_jax.errors import UserError

Records = Iterator[tuple[str, files.Record]]  # Each with its place, for messages.

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".tsv")


def suffix(path: files.PathLike) -> str:
  return epath.Path(str(path).removesuffix(".gz")).suffix.lower()


def read_table(path: files.PathLike) -> Records:
  """Reads Parquet, CSV, a JSON array or JSON Lines. Text formats may be gzipped."""
  if suffix(path) == ".parquet":
    return _parquet(path)
  if suffix(path) in (".csv", ".tsv"):
    return _csv(path)
  with open_text(path) as file:  # Sets name both kinds of JSON `.json`.
    start = file.read(4096).lstrip()
  return _array(path) if start.startswith("[") else files.read_records(path)


@contextlib.contextmanager
def open_text(path: files.PathLike, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
  with files.reading(path) as raw:
    yield io.TextIOWrapper(raw, "utf-8-sig", newline=newline)


def _array(path: files.PathLike) -> Records:
  number = 0
  with open_text(path) as file:
    chunks = iter(lambda: file.read(2**16).encode(), b"")
    try:
      for number, record in enumerate(
        ijson.items(ijson.from_iter(chunks), "item", use_float=True), 1
      ):
        if not isinstance(record, dict):
          raise UserError(f"{path}: record {number} is not an object. Give an array of objects.")
        yield f"{path}:record {number}", record
    except ijson.JSONError as error:
      reason = str(error).splitlines()[0].rstrip(".")
      raise UserError(
        f"{path}: not valid JSON after {number} records ({reason}). Mend it or fetch it again."
      ) from None


def _parquet(path: files.PathLike) -> Records:
  arrow, parquet = (extras.need(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
  with files.reading(path) as raw:
    try:
      table = parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
      rows = (row for batch in table.iter_batches(64) for row in batch.to_pylist())
      for number, row in enumerate(rows, 1):
        yield f"{path}:row {number}", row
    except arrow.ArrowException as error:
      raise UserError(f"{path}: not a whole Parquet file ({error}). Fetch it again.") from None


def _csv(path: files.PathLike) -> Records:
  csv.field_size_limit(files.MAX_LINE_BYTES)
  with open_text(path, newline="") as file:
    reader = csv.reader(file, delimiter="\t" if suffix(path) == ".tsv" else ",", strict=True)
    rows = (row for row in reader if any(cell.strip() for cell in row))
    try:
      header = [name.strip() for name in next(rows, [])]
      for row in rows:
        if len(row) != len(header):
          raise csv.Error(f"{len(row)} cells under {len(header)} headings")
        yield f"{path}:{reader.line_num}", dict(zip(header, row, strict=True))
    except csv.Error as error:
      raise UserError(
        f"{path}:{reader.line_num}: {error}. Start with the headings, put commas between cells "
        "(tabs in a .tsv), and quote a cell that holds one."
      ) from None
