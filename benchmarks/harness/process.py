"""Run a measurement in a new process. The child's side needs only the standard library."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile


def stream(target: str, python: str = sys.executable, **arguments: object) -> Iterator[dict]:
    """The rows that ``"module:function"`` returns or yields. Its own output is shown only if it fails."""
    command = [python, "-m", __name__, target, json.dumps(arguments, default=os.fspath)]
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    if arguments.get("accelerator") != "gpu":
        env["CUDA_VISIBLE_DEVICES"] = ""  # This keeps every tool on the CPU, whatever its defaults.
    with TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=env, text=True) as child:
            yield from map(json.loads, child.stdout)
        if child.returncode:
            log.seek(0)
            raise ChildProcessError(f"{target} ended with status {child.returncode}:\n{log.read()[-3000:]}")


def isolated(target: str, **arguments: object) -> dict:
    """The one row of a measurement."""
    (row,) = stream(target, **arguments)
    return row


def _peak_gb() -> float:
    if sys.platform == "linux":  # Here getrusage would count the parent's memory too.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def _serve(target: str, arguments: str) -> None:
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)
        module, function = target.split(":")
        rows = getattr(import_module(module), function)(**json.loads(arguments))
        for row in [rows] if isinstance(rows, dict) else rows:
            print(json.dumps(row | {"Peak GB": _peak_gb()}), file=results, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
