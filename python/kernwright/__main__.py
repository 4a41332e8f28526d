"""The `kernwright` command, which is the native program beside the library."""

import os
import signal
import sys
from pathlib import Path

from kernwright._library import find_library


def main() -> None:
    program = Path(find_library()).with_name("kernwright")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the program would inherit.
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
