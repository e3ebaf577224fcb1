"""JSON Lines in, and files out that are never seen half written."""

import contextlib
import gzip
import io
import json
import math
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from etils import epath

from gear_jax.errors import UserError

PathLike = str | os.PathLike[str]
Record = dict[str, Any]

MAX_LINE_BYTES = 256 * 2**20  # About 50 million tokens.


def is_remote(path: PathLike) -> bool:
  return "://" in str(path)


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[Any]:
  """A file's bytes, unpacked if the name ends in `.gz`."""
  try:
    with epath.Path(path).open("rb") as raw:
      # A bucket's file cannot limit the length of a line by itself.
      yield (gzip.open if str(path).endswith(".gz") else io.BufferedReader)(raw)
  except UnicodeDecodeError:
    raise UserError(f"{path}: the text is not UTF-8. Save the file as UTF-8.") from None
  except (OSError, EOFError, zlib.error) as error:
    reason = getattr(error, "strerror", None) or error
    raise UserError(f"{path}: cannot be read ({reason}). Check the path and the file.") from None


def read_records(path: PathLike) -> Iterator[tuple[str, Record]]:
  """Streams each object of a JSON Lines file, with its `file:line`."""
  with reading(path) as file:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
      where = f"{path}:{number}"
      if (record := _parse_line(line, where)) is not None:
        yield where, record


def read_log(path: epath.Path) -> list[Record]:
  """All the records of a file that may not have been written yet."""
  return [record for _, record in read_records(path)] if path.exists() else []


def _parse_line(line: bytes, where: str) -> Record | None:
  if len(line) >= MAX_LINE_BYTES:
    raise UserError(f"{where}: the line is over {MAX_LINE_BYTES >> 20} MiB. Shorten the record.")
  remedy = "Write one JSON object on each line."
  try:
    text = line.decode("utf-8-sig").strip()
    if not text:
      return None
    record = json.loads(text)
  except UnicodeDecodeError:
    raise UserError(f"{where}: the text is not UTF-8. Save the file as UTF-8.") from None
  except ValueError as error:
    reason = str(error).replace("line 1 ", "")
    raise UserError(f"{where}: not valid JSON ({reason}). {remedy}") from None
  except RecursionError:
    raise UserError(f"{where}: the record is nested too deeply. Flatten it.") from None
  if not isinstance(record, dict):
    raise UserError(f"{where}: found a JSON {type(record).__name__}, not an object. {remedy}")
  return record


def json_line(record: Record) -> str:
  """One line of strict JSON. A score that is not a finite number becomes null."""
  finite = {
    key: None if isinstance(value, float) and not math.isfinite(value) else value
    for key, value in record.items()
  }
  return json.dumps(finite, ensure_ascii=False) + "\n"


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
  """Opens a file that takes the place of `path` only once it is complete."""
  target = epath.Path(path)
  target.parent.mkdir(parents=True, exist_ok=True)
  draft = target.with_name(f".{target.name}.partial")
  try:
    with draft.open("wb") as file:
      yield file
    draft.replace(target)
  finally:
    draft.unlink(missing_ok=True)


def write(path: PathLike, content: bytes) -> None:
  with replacing(path) as file:
    file.write(content)


def write_records(path: PathLike, records: Iterable[Record]) -> int:
  """Writes JSON Lines, gzipped if the name ends in `.gz`, and gives their number."""
  count = 0
  with replacing(path) as raw, contextlib.ExitStack() as stack:
    file: Any = raw
    if str(path).endswith(".gz"):  # No name or time in the header: equal records, equal files.
      file = stack.enter_context(gzip.GzipFile("", "wb", 1, raw, mtime=0))
    for record in records:
      file.write(json_line(record).encode())
      count += 1
  return count
