"""What users have stored: a workdir and a problems file of format 1, and a workdir in a bucket.

The files in stored/ were written by release 0.1.0. Every release must open them as they are.
"""

import json
import shutil
from pathlib import Path
from unittest import mock

import fsspec
import numpy as np
import pytest
from etils import epath

import gear_jax
from gear_jax.backends.local import Local
from gear_jax.cli import main
from gear_jax.data.problems import read_problems
from gear_jax.training.checkpoints import Checkpoints
from gear_jax.training.logs import Log
from tests import engine, runs

STORED = Path(__file__).with_name("stored") / "format-1"


def test_a_stored_problems_file_reads_the_same():
  first, *rest = read_problems(STORED / "problems.jsonl")
  assert (first.id, first.answers, len(rest)) == ("q0", ("Bo",), 5)
  assert [first.context[start:end] for start, end in first.evidence] == ["Bo rows."]


@pytest.mark.slow
def test_a_stored_workdir_exports_reports_and_resumes(tmp_path, monkeypatch):
  monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
  main(["export", "run", "--out", "exported"])
  logp = engine.reference_logprobs(engine.reference("exported"), [5, 6, 7], [8, 9, 10]).detach()
  engine.assert_close(logp, np.array(json.loads(Path("logprobs.json").read_text())))
  main(["report", "run", "--out", "report.html"])

  before, config = runs.lines("run"), json.loads(Path("run/config.json").read_text())["config"]
  config["train"]["steps"] = 3
  gear_jax.train(config, "run")
  assert runs.lines("run")[:2] == before and runs.saved_steps("run") == [2, 3]
  assert runs.checkpoint(Path("run").resolve(), 3)["optimiser"]["norm.weight"]["count"] == 3


@pytest.fixture
def bucket(monkeypatch, tmp_path):
  """A workdir in a stand-in for a bucket, in memory."""

  class Bucket(fsspec.get_filesystem_class("memory")):
    @classmethod
    def _strip_protocol(cls, path):
      return super()._strip_protocol(str(path).removeprefix("gs://"))

  monkeypatch.setattr("etils.epath.backend._FileSystemSpecBackend.fs", lambda *_: Bucket())
  return epath.Path(f"gs://bucket/{tmp_path.name}")


def test_logs_and_checkpoints_go_to_the_bucket(bucket, monkeypatch):
  """Orbax is only asked where it would write."""
  monkeypatch.setattr("orbax.checkpoint.CheckpointManager", manager := mock.Mock())
  Checkpoints(bucket, keep=1)
  assert str(manager.call_args.args[0]) == f"gs://bucket/{bucket.name}/checkpoints"
  log = Log(bucket, "train", 0, writes=True)
  log.add(1, {"reward": 0.5}, [{"id": "q"}])
  log.wait()
  resumed = Log(bucket, "train", 1, writes=False)
  assert (resumed.lines, resumed.rollouts(1)) == ([{"step": 1, "reward": 0.5}], [{"id": "q"}])


def test_replies_saved_for_a_workdir_in_a_bucket_lapse_when_it_trains_on(bucket):
  def identity_after(step):
    (bucket / "checkpoints" / step).mkdir(parents=True)
    return Local(str(bucket)).identity

  assert identity_after("10") == Local(str(bucket)).identity != identity_after("20")
