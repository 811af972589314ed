"""Time, peak memory and accuracy of both models, beside their peers."""

from argparse import ArgumentTypeError
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import cli
from sections import calls, files, peers, scale, throughput

SECTIONS = {
    "files": files.run,
    "peers": peers.run,
    "throughput": throughput.run,
    "scale": scale.run,
    "calls": calls.run,
}


def epochs(text: str) -> int:
    if int(text) < 0 or int(text) == 1:
        raise ArgumentTypeError("pass 2 or more, because the first epoch only warms up, or 0 for a full run")
    return int(text)


if __name__ == "__main__":
    parser = cli.make_parser(__doc__, SECTIONS, "SECTION")
    parser.add_argument("--scratch", type=Path, help="keep the inputs here (default: a temporary folder)")
    parser.add_argument("--cpa-python", help="the interpreter that has cpa-tools")
    for peer, default in [("scpram", 0), ("cpa", 3)]:
        text = f"time this many epochs and scale up; 0 is the full run (default: {default})"
        parser.add_argument(f"--{peer}-epochs", type=epochs, default=default, metavar="N", help=text)
    parser.add_argument("--only", default="", metavar="TEXT", help="rows of scale, such as 'backed scpram'")
    parser.add_argument("--accelerator", choices=["cpu", "gpu"], default="cpu", help="for the rows of scale")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        options.scratch = options.scratch or Path(temporary)
        cli.run(SECTIONS, options)
