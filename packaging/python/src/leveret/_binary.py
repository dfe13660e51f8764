"""The broker's program, and the `leveret` command that runs it."""

import os
import sys
from pathlib import Path

PACKAGED_BINARY = str(Path(__file__).parent / "bin" / "leveret")


def main() -> None:
    os.execv(PACKAGED_BINARY, ["leveret", *sys.argv[1:]])
