"""A named model: its description, which is cheap to read, and then its weights."""

import datetime
import functools
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import jax.numpy as jnp

from gear_jax import hub
from gear_jax.errors import UserError
from gear_jax.model import architecture, huggingface, runtime, sharding
from gear_jax.model.decoder import Decoder
from gear_jax.model.weights import Params
from gear_jax.tokenizer import Tokenizer

GPU_SHARE = 0.9  # Of a GPU's memory, where JAX alone would take three quarters.


class Pretrained:
  """A hub name or a folder. One without a tokenizer still works on ids."""

  def __init__(self, name: str, date: datetime.date | None = None) -> None:
    self.name, self._date = name, date
    self.folder = hub.model_folder(name)
    self.arch = architecture.read(self.folder)

  @functools.cached_property
  def tokenizer(self) -> Tokenizer:
    tokenizer = Tokenizer(str(self.folder), self._date)
    if tokenizer.size > self.arch.vocabulary:
      raise UserError(
        f"{self.name}: the tokenizer has {tokenizer.size} ids, but vocab_size is "
        f"{self.arch.vocabulary}. Use the model's own tokenizer."
      )
    return tokenizer

  @functools.cached_property
  def source(self) -> huggingface.Source:
    return huggingface.Source(hub.model_folder(self.name, weights=True), self.arch)

  @property
  def stop_ids(self) -> tuple[int, ...]:
    ids = architecture.stop_ids(self.folder)
    if self._has_tokenizer and self.tokenizer.eos_id is not None:
      ids.add(self.tokenizer.eos_id)
    return tuple(sorted(ids))

  def fingerprint(self) -> str:
    """Of config.json, less the name of its writer."""
    config = architecture.read_json(self.folder / "config.json") | {"transformers_version": None}
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()

  def decoder(self, rt: runtime.Runtime, params: Params) -> Decoder:
    known_ids = self.tokenizer.size if self._has_tokenizer else self.arch.vocabulary
    return Decoder(params, self.arch, rt, known_ids)

  def masters(self, layout: sharding.Layout) -> Params:
    read = self._last_reader()
    return {name: read(name, layout, jnp.float32) for name in self.arch.weights()}

  def frozen(self, rt: runtime.Runtime) -> Params:
    """Weights that will not be trained, with matrices in the compute dtype."""
    read = self._last_reader()
    return {
      name: rt.store(read(name, rt.layout, jnp.dtype(rt.dtype)))
      if weight.is_matrix
      else read(name, rt.layout, jnp.float32)
      for name, weight in self.arch.weights().items()
    }

  def _last_reader(self) -> Callable:
    """Lets go of the source, so that its files are unmapped once they have been read."""
    read = self.source.read
    del self.source
    return read

  @property
  def _has_tokenizer(self) -> bool:
    return any((self.folder / file).exists() for file in hub.TOKENIZER_FILES)


def local_runtime(dtype: str, mesh: Mapping[str, int], attention: str = "auto") -> runtime.Runtime:
  """The runtime for the devices at hand. It turns JAX's compilation cache on."""
  if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses both spellings at once.
    os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", str(GPU_SHARE))
  if not jax.config.values["jax_compilation_cache_dir"]:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    jax.config.update("jax_compilation_cache_dir", str(caches / "gear-jax" / "xla"))
  layout = sharding.Layout(sharding.make_mesh(mesh))
  return runtime.choose(layout, jax.default_backend(), dtype, attention)
