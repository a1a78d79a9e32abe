import subprocess
import sys

import pytest

PROGRAM = """
import logging
{setup}
from neural_harmonics.logs import logger
logger.info("news at 100%")
logger.warning("[bold]trouble")
"""


@pytest.mark.parametrize(
    ("setup", "lines"),
    [
        ("", ["news at 100%", "[bold]trouble"]),
        ("logging.getLogger('neural_harmonics').setLevel('WARNING')", ["[bold]trouble"]),
        ("logging.getLogger('neural_harmonics').setLevel('ERROR')", []),
        ("logging.basicConfig(format='> %(message)s')", ["> news at 100%", "> [bold]trouble"]),
    ],
)
def test_a_caller_can_silence_the_messages_or_take_them_over(setup, lines):
    command = [sys.executable, "-c", PROGRAM.format(setup=setup)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (printed.stdout, printed.stderr.splitlines()) == ("", lines)
