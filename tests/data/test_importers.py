import gzip
import json
import sys
import tracemalloc
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from gear_jax import files
from gear_jax.data import tables
from gear_jax.data.problems import read_problems
from gear_jax.data.prompts import PromptBuilder
from gear_jax.errors import UserError

CONTEXT = [
  ["Zoë Park", ["Zoë Park is a potter.", " She was born in 東京."]],
  ["Kiln", ["A kiln is an oven.", "", "It is hot."]],
  ["東京", ["東京 lies on the Sumida.", "It is large."]],
]
HOTPOT = {
  "_id": "h1",
  "question": "On which river was the potter born?",
  "answer": "Sumida",
  "context": CONTEXT,
  "supporting_facts": [["Zoë Park", 1], ["東京", 0]],
}
EVIDENCE = ["She was born in 東京.", "東京 lies on the Sumida."]


def hub_layout(sentences="sentences"):
  titles, texts = zip(*CONTEXT, strict=True)
  return {key: HOTPOT[key] for key in ("question", "answer")} | {
    "id": "h1",
    "context": {sentences: texts, "title": titles},
    "supporting_facts": {"title": ["Zoë Park", "東京"], "sent_id": [1, 0]},
  }


def quotes(problem):
  return [problem.context[start:end] for start, end in problem.evidence]


def write_parquet(path, records):
  pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)


@pytest.fixture
def run(gear):
  def run(name, records, options=""):
    files.write_records("in.jsonl", records)
    funnel = gear(f"import {name} in.jsonl --out out.jsonl --overwrite {options}")
    return list(read_problems("out.jsonl")), funnel

  return run


@pytest.mark.parametrize(
  "record",
  [
    HOTPOT,
    hub_layout(),
    hub_layout("content"),
    HOTPOT | {key: json.dumps(HOTPOT[key]) for key in ("context", "supporting_facts")},
  ],
)
def test_every_layout_gives_the_same_problem(run, record):
  (problem,), _ = run("2wiki", [record])
  assert problem.context == (
    "Zoë Park\nZoë Park is a potter. She was born in 東京.\n\n"
    "Kiln\nA kiln is an oven. It is hot.\n\n東京\n東京 lies on the Sumida. It is large."
  )
  assert (problem.id, problem.answers, quotes(problem)) == ("h1", ("Sumida",), EVIDENCE)


_LINE = json.dumps(hub_layout(), ensure_ascii=False)
_ARRAY = json.dumps([hub_layout()] * 2, ensure_ascii=False, indent=1)


@pytest.mark.parametrize(
  ("name", "content"),
  [
    ("a.json", _ARRAY.encode()),
    ("a.json", f"\n{_ARRAY}\n\n".replace("\n", "\r\n").encode("utf-8-sig")),
    ("a.json.gz", gzip.compress(_ARRAY.encode("utf-8-sig"), mtime=0)),
    ("a.json", f"{_LINE}\r\n\r\n{_LINE}".encode("utf-8-sig")),
    ("a.json.gz", gzip.compress(f"{_LINE}\n{_LINE}\n".encode(), mtime=0)),
    ("a.parquet", None),
  ],
  ids=["array", "windows-array", "gzip-array", "windows-lines", "gzip-lines", "parquet"],
)
def test_ordinary_files_read_like_clean_ones(gear, name, content):
  Path(name).write_bytes(content) if content else write_parquet(name, [hub_layout()] * 2)
  gear(f"import hotpotqa {name} --out out.jsonl")
  assert list(map(quotes, read_problems("out.jsonl"))) == [EVIDENCE] * 2


@pytest.mark.parametrize(
  ("name", "content", "said"),
  [
    ("a.json", _ARRAY.encode()[:-50], "not valid JSON after 1 records"),
    ("a.json", _ARRAY.encode("utf-16"), "not UTF-8"),
    ("a.json", b"[1]", "record 1 is not an object"),
    ("a.json", b"[]", "No problem is left"),
    ("a.json.gz", gzip.compress(_ARRAY.encode(), mtime=0)[:-20], "cannot be read"),
    ("a.parquet", b"PAR1 and no more", "not a whole Parquet file"),
    ("a.jsonl", b'{"question": "q", "answer": "a"}', 'a.jsonl:1: "context" is not as in hotpotqa'),
  ],
  ids=range(7),
)
def test_a_broken_file_is_named_and_nothing_is_written(gear, name, content, said):
  Path(name).write_bytes(content)
  with pytest.raises(SystemExit, match=said):
    gear(f"import hotpotqa {name} --out out.jsonl")
  assert [path.name for path in Path().iterdir()] == [name]


def test_records_left_out_are_counted_by_reason(run):
  changes = [
    {"answer": 1984},
    {"context": [*CONTEXT, CONTEXT[2]]},
    {"answer": None},
    {"answer": None},
    {"supporting_facts": []},
    {"supporting_facts": [["Kiln", 7]]},
    {"context": CONTEXT[:2]},
    {"context": [*CONTEXT, ["東京", ["東京 is a film."]]]},
  ]
  (number, copied), funnel = run("hotpotqa", [HOTPOT | change for change in changes])
  assert number.answers == ("1984",) and quotes(copied) == [*EVIDENCE, EVIDENCE[1]]
  assert funnel.splitlines() == [
    "records: 2 of 8 kept",
    "  2 lost: no answer, as in a test split",
    "  1 lost: no supporting facts",
    "  1 lost: a supporting sentence is not in its paragraph",
    "  1 lost: a supporting paragraph is not in the context",
    "  1 lost: a supporting title names two different paragraphs",
  ]


def musique(number, answer="Oslo", other="It has a pier."):
  paragraphs = [
    {"idx": 0, "title": f"Town {number}", "paragraph_text": other, "is_supporting": False},
    {
      "idx": 1,
      "title": f"Town {number}",
      "paragraph_text": f"Port {number} serves {answer}.",
      "is_supporting": True,
    },
  ]
  return {"id": f"2hop__{number}", "question": "Where?", "answer": answer, "paragraphs": paragraphs}


def test_musique_keeps_aliases_and_tells_paragraphs_of_one_title_apart(run):
  records = [musique(1) | {"answer_aliases": ["Christiania"]}, musique(2) | {"answerable": False}]
  (problem,), funnel = run("musique", records)
  assert (quotes(problem), problem.answers) == (["Port 1 serves Oslo."], ("Oslo", "Christiania"))
  assert "1 lost: marked unanswerable" in funnel


def test_padding_reaches_the_length_and_gives_nothing_away(run, tokenizer_folder, tokenizer):
  records = [
    musique(i, f"Bay{i}", "Ships leave for OSLO." if i % 2 else "Osloite.") for i in range(60)
  ]
  records += [musique(98, other="Long. " * 900), musique(99)]
  options = f"--tokens 600:900 --tokenizer {tokenizer_folder}"
  padded, funnel = run("musique", records, options)
  assert "padding: 61 of 62 kept\n  1 lost: over --tokens" in funnel
  for problem in padded:
    assert 600 <= len(PromptBuilder(tokenizer).build(problem).ids_P) <= 900
    assert quotes(problem) == [f"Port {problem.id[6:]} serves {problem.answers[0]}."]
  assert "OSLO" not in padded[-1].context and "Osloite" in padded[-1].context
  assert len({problem.evidence[0][0] * 4 // len(problem.context) for problem in padded}) == 4
  assert run("musique", records, options)[0] == padded
  assert "2 kept below --tokens" in run("musique", records[:2], options)[1]


def test_docqa_is_taken_out_of_its_prompt_and_its_sentence(gear):
  prompt = 'Read.\n\n<text>\nA </text> B.\n</text>\n\nWhich?\n(A) x\n\nFormat your response so: "…"'
  truths = ["The correct answer is (A).", "Therefore, the answer is 3.5.", "the answer\xa0is Oslo"]
  turn = {"role": "user", "content": prompt}
  write_parquet(
    "a.parquet", [{"prompt": [turn], "reward_model": {"ground_truth": t}} for t in truths]
  )
  gear("import docqa a.parquet --out out.jsonl")
  assert [(p.context, p.question, p.answers, p.evidence) for p in read_problems("out.jsonl")] == [
    ("A </text> B.", "Which?\n(A) x", (answer,), ()) for answer in ("A", "3.5", "Oslo")
  ]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_memory_does_not_grow_with_the_file(gear, name):
  line = json.dumps(HOTPOT | {"context": [*CONTEXT, ["Long", ["word " * 4000]]]})

  def peak(count):
    lines = [line] * count
    Path(name).write_text(f"[{','.join(lines)}]" if name == "a.json" else "\n".join(lines))
    tracemalloc.start()
    try:
      gear(f"import hotpotqa {name} --out out.jsonl --overwrite")
      return tracemalloc.get_traced_memory()[1]
    finally:
      tracemalloc.stop()

  assert 2 * peak(50) > peak(500)


def test_csv_cells_keep_their_commas_and_lines(tmp_path):
  path = tmp_path / "a.csv"
  path.write_bytes('a,b\r\n\r\n"x, é\ny",2\r\n,\r\n'.encode("utf-8-sig"))
  assert [row for _, row in tables.read_table(path)] == [{"a": "x, é\ny", "b": "2"}]
  path.write_text("a,b\n1,2,3\n")
  with pytest.raises(UserError, match=r"a\.csv:2: 3 cells under 2 headings"):
    list(tables.read_table(path))


def test_parquet_without_its_extra_names_the_install_command(monkeypatch):
  monkeypatch.setitem(sys.modules, "pyarrow", None)
  with pytest.raises(UserError, match=r'pip install "\.\[parquet\]"'):
    list(tables.read_table("a.parquet"))
