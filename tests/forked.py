"""Running the command in a process of `fresh_interpreters`, which has imported torch already."""

import os
import signal
import sys

from neural_harmonics import cli


def command(words, output, is_new_interpreter):
    """Only a new interpreter ends as the user's does, since a forked one skips its shutdown."""
    os.dup2(output.fileno(), 1)
    # A shell's background job ignores Ctrl-C, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if is_new_interpreter:
        os.execl(sys.executable, sys.executable, "-m", "neural_harmonics", *words)
    sys.stdout = os.fdopen(1, "w")  # The old object would try to seek in the pipe.
    sys.exit(cli.main(words))
