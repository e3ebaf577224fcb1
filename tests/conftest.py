import os
from pathlib import Path

# Before JAX starts: eight simulated devices, and no search for accelerators or cloud services.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
# Tiny models spend their time compiling. Processes that the tests start share the result.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".xla_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ["TOKENIZERS_PARALLELISM"] = "false"
# httpcore2 2.19 overflows on a timeout of more than 24 days, which some mirrors' setups ask for.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"

import pytest

from gear_jax.tokenizer import Tokenizer
from tests import tiny


@pytest.fixture(scope="session")
def tokenizer_folder(tmp_path_factory):
  return str(tiny.write_tokenizer(tmp_path_factory.mktemp("tokenizer")))


@pytest.fixture(scope="session")
def tokenizer(tokenizer_folder):
  return Tokenizer(tokenizer_folder)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
  """A function from a family's name to a folder with a tiny random model and its tokenizer."""
  root = tmp_path_factory.mktemp("models")

  def folder(family="llama"):
    if not (root / family).exists():
      tiny.write_model(root / family, family)
    return str(root / family)

  return folder


@pytest.fixture(scope="session")
def problems_file(tmp_path_factory):
  from tests import runs

  return runs.write_problems(tmp_path_factory.mktemp("problems") / "problems.jsonl")
