"""Putting the page together, and saving its figures and tables as files."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
from etils import epath

from gear_jax import files
from gear_jax.errors import UserError
from gear_jax.evaluation.intervals import group_by
from gear_jax.report import analyses, blocks, comparison, findings, viewer
from gear_jax.report.blocks import COUNT, Number, Section, Table
from gear_jax.report.runs import Inputs

log = logging.getLogger(__name__)

_SIGNATURE = b'<meta name="generator" content="gear report">'


def check_targets(out: str, save: str | None, force: bool) -> None:
  page, folder = epath.Path(out), save and epath.Path(save)
  if page.is_dir():
    raise UserError(f"{out} is a folder. Give --out a file's name, such as report.html.")
  if page.exists() and not force:
    with page.open("rb") as file:
      if _SIGNATURE not in file.read(200):
        raise UserError(f"{out} exists and is not a report. Choose another --out, or add --force.")
    log.info("Replacing the earlier report %s.", out)
  if folder and folder.exists() and any(folder.iterdir()) and not force:
    raise UserError(f"{save} is not empty. Choose another --save, or add --force.")


def write(inputs: Inputs, out: str, save: str | None, n: int | None, traces: int) -> str:
  """Writes the page, and into the folder `save` its figures and tables. Returns its headline."""
  rows = [row for run in inputs.runs for row in run.rows]
  models, n = group_by(rows, "model"), n or findings.window(rows)
  sections = [analyses.training(inputs.curves)] if inputs.curves else []
  if rows:
    sections += [comparison.compare(rows), analyses.lengths(models), analyses.outcomes(models)]
    sections += [analyses.bins(models, n), analyses.grounding(models, n), _sources(inputs)]
  shown, found = viewer.select(inputs.runs, n, traces), findings.summarise(models, n)

  loader = jinja2.FileSystemLoader(Path(__file__).parent)
  pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
  html = pages.get_template("page.html").render(
    headline=findings.headline(found),
    findings=found,
    notes=inputs.notes,
    sections=sections,
    shown=shown,
    worst=max(shown.traces, key=lambda trace: trace["stray"], default=None),
    total=len(rows),
    data=viewer.to_script(vars(shown)),
    percent=findings.percent,
    data_url=blocks.data_url,
  )
  results = {epath.Path(out): html.encode()}
  if save:
    results |= {epath.Path(save) / name: content for name, content in _files(sections)}
  for path, content in results.items():
    files.write(path, content)
  log.info("Wrote %s, which shows %d of %d traces.", out, len(shown.traces), len(rows))
  return findings.headline(found)


def _sources(inputs: Inputs) -> Section:
  rows = [(r.model, r.path, r.tokenizer, Number(len(r.rows), COUNT)) for r in inputs.runs]
  caption = "What was read. Overlaps and lengths compare best under one tokenizer."
  header = ["Model", "From", "Tokenizer", "Traces"]
  return Section("sources", "Sources", [Table("sources", caption, header, rows)])


def _files(sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
  """Figures are numbered, since a model's name may lose its letters in a file's name."""
  every = [block for section in sections for block in section.blocks]
  yield from ((f"{t.name}.csv", t.csv()) for t in every if isinstance(t, Table))
  plots = (plot for block in every if isinstance(block, list) for plot in block)
  for number, plot in enumerate(plots, 1):
    name = re.sub(r"\W+", "-", f"{number:02}-{plot.name}")[:80]
    yield from ((f"{name}.{kind}", plot.render(kind)) for kind in ("pdf", "svg"))
