"""A stand-in for the hub, with a few records of each data set in its published layout."""

import json
import zipfile
from pathlib import Path

import huggingface_hub
import pyarrow.parquet

from tests.evaluation import test_benchmarks as samples

_CHOICES = {f"choice_{letter}": f"option {letter}" for letter in "ABCD"}
_GRAPH = samples.graph_prompt([(1, 2)], "Find the parents of node n2.")
_LCR = "document_category,document_set_id,question_id,question,answer,data_source_filenames"


def _columns(record):
  def named(key, *names):
    return dict(zip(names, map(list, zip(*record[key], strict=True)), strict=True))

  facts = named("supporting_facts", "title", "sent_id")
  return record | {"context": named("context", "title", "sentences"), "supporting_facts": facts}


RECORDS = {
  "baber/paul_graham_essays": [{"text": samples.ESSAY}],
  "rajpurkar/squad_v2": samples.SQUAD,
  "hotpotqa/hotpot_qa": [_columns(samples.hotpot(i)) for i in range(400)],
  "openai/graphwalks": [{"prompt": _GRAPH, "answer_nodes": ["n1"]}],
  "openai/BrowseCompLongContext": [
    {"problem": "Who rows?", "answer": "Bo", "urls": '[["u0", "required"]]'}
  ],
  "THUDM/LongBench-v2": [{"context": "A text.", "question": "Which?", "answer": "B", **_CHOICES}],
}


def install(monkeypatch):
  def snapshot(name, repo_type, allow_patterns):
    assert repo_type == "dataset"
    path = Path("hub", name, allow_patterns[-1].replace("*", "rows"))
    path.parent.mkdir(parents=True, exist_ok=True)
    match path.suffix:
      case ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS[name]), path)
      case ".json":
        path.write_text(json.dumps(RECORDS[name]))
      case ".csv":
        path.write_text(f"{_LCR}\nLaw,s1,7,Which?,12,a.txt\n")
      case ".zip":
        with zipfile.ZipFile(path, "w") as archive:
          archive.writestr("lcr/Law/s1/a.txt", "It is 12.")
    return Path("hub", name)

  monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
