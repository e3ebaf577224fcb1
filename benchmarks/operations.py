"""Where a CPU's time goes inside each compiled program, from JAX's profiler."""

import collections
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax

# By the names that XLA gives its operations. The first match counts.
KINDS = {
  "products and sums": r"ynn|dot",
  "moving data": r"copy|transpose|slice|convert|reduce_precision_bitcast|wrapped_broadcast",
  "other arithmetic": r"",
}


def shares(job: Callable[[], object]) -> dict[str, dict[str, float]]:
  """For each program, each kind's share. Run on one core, or operations overlap."""
  options = jax.profiler.ProfileOptions()
  options.python_tracer_level = 0
  with tempfile.TemporaryDirectory() as folder:
    with jax.profiler.trace(folder, profiler_options=options):
      job()
    data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
  times = collections.defaultdict(collections.Counter)
  for event in (e for plane in data.planes for line in plane.lines for e in line.events):
    stats = dict(event.stats)
    if "hlo_op" in stats and not event.name.startswith(("while", "call", "cond", "end")):
      kind = next(kind for kind, pattern in KINDS.items() if re.search(pattern, event.name))
      times[stats["hlo_module"]][kind] += event.duration_ns
  return {name: {kind: own[kind] / own.total() for kind in KINDS} for name, own in times.items()}
