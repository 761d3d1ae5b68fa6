"""A measuring process: `PYTHON jobs.py MODULE JOBS REPLY`, in Actuo's environment or in the peer's."""

import json
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))  # Last, so that it hides none of the peer's libraries.
    from actuo.errors import ActuoError

    module, jobs, reply = sys.argv[1:]
    side = import_module(f"actuo.bench.{module}")
    try:
        results = [getattr(side, job.pop("do"))(**job) for job in json.loads(jobs)]
    except ActuoError as error:
        sys.exit(str(error))
    versions = {"lerobot": sys.modules["lerobot"].__version__} if "lerobot" in sys.modules else {}
    Path(reply).write_text(json.dumps({"results": results, "versions": versions}))
