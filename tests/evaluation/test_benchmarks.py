"""Each benchmark's problems, as `gear eval` makes them from files in its own layout."""

import base64
import collections
import hashlib
import itertools
import json
import random
import re
import zipfile

import huggingface_hub
import pytest

from gear_jax.data.problems import read_problems
from gear_jax.evaluation import benchmarks, tasks
from tests.backends.server import serving
from tests.evaluation.commands import gear, read, write

LENGTH = 8192
ESSAY = "Bees dance to say where flowers are.\nWhy? Nobody asked. " * 9
SQUAD = [
  {"question": f"Who owns boat {i}?", "context": f"Boat {i} belongs to Owner {i}, who rows."}
  | {"answers": {"text": [f"Owner {i}"] * (i % 2)}}
  for i in range(400)
]


@pytest.fixture
def evaluate(tmp_path, tokenizer_folder):
  """Runs a benchmark on a server with one reply. Gives the problems, the messages and the table."""

  def run(benchmark, *options, reply="Answer: x"):
    with serving(lambda *_: reply) as server, serving(lambda *_: "CORRECT") as judge:
      table = gear(
        *("eval", "--benchmark", benchmark, "--out", tmp_path / "out", *options),
        *("--model", "m", "--endpoint", server.url, "--tokenizer", tokenizer_folder),
        *("--judge", "j", "--judge-endpoint", judge.url, "--concurrency", 1),
      )
    messages = [seen["messages"][0]["content"] for seen in server.seen]
    return list(read_problems(tmp_path / "out/problems.jsonl.gz")), messages, table

  return run


def quotes(problem):
  return [problem.context[start:end] for start, end in problem.evidence]


def hotpot(i):
  return {
    "_id": f"h{i}",
    "question": f"Where was person {i} born?",
    "answer": f"Town {i}",
    "context": [[f"Person {i}", [f"Born in Town {i}.", " Rows."]], [f"Lake {i}", ["It is deep."]]],
    "supporting_facts": [[f"Person {i}", 0]],
  }


@pytest.fixture(scope="module")
def material(tmp_path_factory):
  folder = tmp_path_factory.mktemp("material")
  (folder / "essay.txt").write_text(ESSAY)
  return {
    "essays": str(folder / "essay.txt"),
    "squad": str(write(folder / "squad.jsonl", SQUAD)),
    "hotpotqa": str(write(folder / "hotpot.jsonl", map(hotpot, range(400)))),
  }


def solve_ruler(task, text, question):
  """Answers from the text alone, knowing nothing of the generator."""
  if task.startswith("niah"):
    keys = question.removesuffix("?").partition(" for ")[2].split(", ")
    return [value for key, value in re.findall(r"code for (\S+) is (\S+)\.", text) if key in keys]
  if task == "vt":
    holders = [re.search(r"\d+", question)[0]]
    for name, source in re.findall(r"SET (\w+) = (\w+)", text):
      holders += [name] if source in holders else []
    return holders[1:]
  if task in ("cwe", "fwe"):
    ranked = collections.Counter(re.findall("[a-z-]+", text)).most_common()
    count = 10 if task == "cwe" else 3
    assert ranked[count:] == [] or ranked[count - 1][1] > ranked[count][1]
    return [word for word, _ in ranked[:count]]
  return re.findall(rf"(?:Owner|Town) {re.search('[0-9]+', question)[0]}\b", text)


@pytest.mark.parametrize("task", benchmarks.select("ruler"), ids=lambda task: task.name)
def test_ruler_fills_its_length_and_its_evidence_gives_the_answer(task, tokenizer, material):
  builder = tasks.Wording(tokenizer)

  def generate(seed):
    supplies = tasks.Supplies(lambda p: len(builder.build(p).ids_P), LENGTH, seed, material)
    (stream,) = benchmarks.streams([task], None, supplies)
    return list(itertools.islice(stream, 6))

  problems = generate(0)
  for problem in problems:
    assert 0.85 * LENGTH < len(builder.build(problem).ids_P) <= LENGTH - 128
    for text in problem.context, "\n".join(quotes(problem)):
      found = solve_ruler(task.name.removeprefix("ruler/"), text, problem.question)
      assert sorted(found) == sorted(problem.meta["label"])
  assert len({problem.context for problem in problems}) == 6
  assert problems == generate(0) != generate(1)


def test_all_of_ruler_runs_and_a_model_that_copies_the_prompt_scores_nothing(
  tmp_path, tokenizer_folder, material
):
  options = [part for name, path in material.items() for part in (f"--{name}", path)]
  options += ["--length", "2k", "--limit", 2, "--tokenizer", tokenizer_folder]
  with serving(lambda message, _: message) as server:
    model = ["--model", "m", "--endpoint", server.url]
    table = gear("eval", *model, "--benchmark", "ruler", *options, "--out", tmp_path)
  rows = read(tmp_path / "results.jsonl")
  assert len(rows) == 26 and len({row["task"] for row in rows}) == 13
  assert all(row["score"] == 0 and row["overlap_10"] > 0.95 for row in rows)
  assert "ruler (mean of tasks)" in table


def test_a_length_that_ruler_cannot_meet_is_refused(evaluate, material):
  with pytest.raises(SystemExit, match="ruler/cwe does not fit in 300 tokens"):
    evaluate("ruler/cwe", "--length", 300)
  with pytest.raises(SystemExit, match="too few paragraphs"):
    evaluate("ruler/qa_1", "--length", "32k", "--squad", material["squad"])


def test_rulers_own_files_are_sent_as_they_are(evaluate, tmp_path):
  needle = "One of the special magic numbers for {} is: {}.".format
  text = f"Look.\n{needle('a', 11)}\nHay. {needle('b', 22)} Hay.\nWhich is for b?"
  write(tmp_path / "data/niah_single_2/validation.jsonl", [{"input": text, "outputs": ["22"]}])
  (problem,), messages, _ = evaluate("ruler/niah_single_2", "--data", tmp_path / "data")
  assert messages == [text]
  assert quotes(problem) == [needle("b", 22)]


def graph_prompt(edges, operation):
  example = "Example. The edges:\nn0 -> n1\nOperation:\nFind the parents of node n1.\n"
  listed = "".join(f"n{a} -> n{b}\n" for a, b in edges)
  return f"{example}The graph has these edges:\n{listed}\nOperation:\n{operation}\nEnd with a list."


def test_the_evidence_of_a_search_is_the_edges_that_it_reads():
  def frontier(edges, depth):
    seen, last = {0}, {0}
    for _ in range(depth):
      last = {b for a, b in edges if a in last} - seen
      seen |= last
    return last, seen - last

  rng, (task,) = random.Random(0), benchmarks.select("graphwalks")
  for depth in [1, 2, 3] * 10:
    edges = [(rng.randrange(12), rng.randrange(12)) for _ in range(24)]
    prompt = graph_prompt(edges, f"Perform a BFS from node n0 with depth {depth}.")
    problem = task.parse({"prompt": prompt, "answer_nodes": []}, "file:1")
    evidence = [tuple(map(int, re.findall(r"\d+", quote))) for quote in quotes(problem)]
    answer, nearer = frontier(edges, depth)
    assert frontier(evidence, depth)[0] == answer
    assert evidence == [edge for edge in edges if edge[0] in nearer]


def test_graphwalks_comes_from_the_hub_with_its_own_prompt(evaluate, tmp_path, monkeypatch):
  import pyarrow.parquet

  prompt = graph_prompt([(1, 2), (2, 3), (4, 2), (1, 2)], "Find the parents of node n2.")
  records = pyarrow.Table.from_pylist([{"prompt": prompt, "answer_nodes": ["n1", "n4"]}])

  def snapshot(name, repo_type, allow_patterns):
    assert (name, repo_type) == ("openai/graphwalks", "dataset")
    pyarrow.parquet.write_table(records, tmp_path / allow_patterns[0])
    return tmp_path

  monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
  (problem,), messages, table = evaluate("graphwalks", reply="Final Answer: [n1]")
  assert messages == [prompt]
  assert quotes(problem) == ["n1 -> n2", "n4 -> n2", "n1 -> n2"]
  assert re.search(r"graphwalks \(parents\) +66.7", table)


def test_a_hub_that_cannot_be_reached_names_the_option(evaluate, monkeypatch):
  def snapshot(*_, **__):
    raise ConnectionError

  monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
  with pytest.raises(SystemExit, match="name a copy with --essays"):
    evaluate("ruler/niah_single_2", "--length", "4k")


def test_longbench_is_reported_by_difficulty_and_length(evaluate, tmp_path):
  choices = {f"choice_{letter}": f"option {letter}" for letter in "ABCD"}
  records = [
    {"_id": level, "difficulty": level, "length": "short", "answer": answer}
    | {"context": f"A {level} text.", "question": "Which?", **choices}
    for level, answer in (("easy", "B"), ("hard", "C"))
  ]
  (tmp_path / "data.json").write_text(json.dumps(records, indent=2))
  reply = "The correct answer is (B)"
  _, messages, table = evaluate("longbench-v2", "--data", tmp_path / "data.json", reply=reply)
  assert "Which?\n(A) option A\n(B) option B" in messages[0]
  assert re.findall(r"\((\w+)\) +([\d.]+)", table) == [
    ("easy", "100.0"),
    ("hard", "0.0"),
    ("short", "50.0"),
  ]


def test_infinitebench_is_read_from_a_folder_of_tasks(evaluate, tmp_path):
  choice = {"context": "A book.", "input": "Who?", "options": list("wxyz"), "answer": ["y"]}
  write(tmp_path / "data/longbook_choice_eng.jsonl", [choice])
  write(tmp_path / "data/math_calc.jsonl", [{"context": "1 + 2", "input": "", "answer": [[3]]}])
  names = "infinitebench/longbook_choice_eng,infinitebench/math_calc"
  _, messages, table = evaluate(names, "--data", tmp_path / "data", reply="C. 3")
  assert "Who?\nA. w\nB. x\nC. y\nD. z" in messages[0]
  assert re.search(r"infinitebench \(mean of tasks\) +100.0", table)


def test_multi_hop_records_that_cannot_be_used_are_counted(evaluate, tmp_path, capsys):
  data = write(tmp_path / "dev.jsonl", [hotpot(1), hotpot(2), hotpot(3) | {"answer": None}])
  problems, _, table = evaluate("hotpotqa", "--data", data, reply="Answer: town 1")
  assert quotes(problems[0]) == ["Born in Town 1."]
  assert re.search(r"hotpotqa +75.0 .* to \S+ +50.0%", table)
  assert "Records left out (no answer, as in a test split): 1" in capsys.readouterr().err


def test_aa_lcr_keeps_the_listed_order_and_finds_names_spelled_otherwise(evaluate, tmp_path):
  archive = tmp_path / "texts.zip"
  with zipfile.ZipFile(archive, "w") as file:
    file.writestr("lcr/Law/s1/a.txt", "Last text.")
    file.writestr("lcr/Law/s2/a.txt", "Another set's text.")
    file.writestr("lcr/Law/s1/CafeXXYYYs.txt", "First text.")
  # As in the real archive, the name is UTF-8 but not flagged so.
  archive.write_bytes(archive.read_bytes().replace(b"XXYYY", "\u0301’".encode()))
  header = ",document_category,document_set_id,question_id,question,answer,data_source_filenames"
  table = tmp_path / "lcr.csv"
  table.write_text(f'{header}\n0,Law,s1,7,"Which, then?",12,Café\'s.txt;a.txt\n', encoding="utf-8")
  (problem,), _, printed = evaluate("aa-lcr", "--data", table, "--documents", archive)
  assert problem.context == "[Document 1]\nFirst text.\n\n[Document 2]\nLast text."
  assert (problem.id, problem.question, problem.answers) == ("7", "Which, then?", ("12",))
  assert re.search(r"aa-lcr +100.0", printed)


def test_browsecomp_takes_the_required_pages_and_others_while_they_fit(evaluate, tmp_path, capsys):
  def row(required):
    urls = [[f"u{i}", "required" if i in required else "additional"] for i in range(12)]
    plain = {"problem": "Who rows?", "answer": "Bo", "urls": json.dumps(urls)}
    pad = hashlib.sha256(b"bird").digest() * 20
    return {"canary": "bird"} | {
      key: base64.b64encode(bytes(map(int.__xor__, text.encode(), pad))).decode()
      for key, text in plain.items()
    }

  data = write(tmp_path / "rows.jsonl", [row({9}), row({11}), row(range(11))])
  assert gear("urls", "--data", data).split() == [f"u{i}" for i in range(12)]
  pages = [{"url": f"u{i}", "text": f"Page {i}. " + "#" * 100} for i in range(11)]
  pages.append({"url": "u11", "text": None})
  options = ["--data", data, "--pages", write(tmp_path / "pages.jsonl", pages), "--length", 650]
  (problem,), (message,), _ = evaluate("browsecomp-lc", *options)
  assert sorted(re.findall(r"Page (\d+)", message)) == ["0", "1", "2", "9"]
  assert quotes(problem) == [pages[9]["text"]]
  assert message.count("Who rows?") == 2
  said = capsys.readouterr().err
  assert "a required page is missing: 1" in said and "over the length: 1" in said
