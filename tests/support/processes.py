"""The command line as a real process."""

import subprocess
import sys

AFIELD = [sys.executable, "-m", "afield"]


def run_afield(*arguments, code=0, **options):
    """Run a command, and assert its exit `code` and that it prints no traceback."""
    process = subprocess.run([*AFIELD, *map(str, arguments)], capture_output=True, text=True, **options)
    assert process.returncode == code, process.stderr
    assert "Traceback" not in process.stderr
    return process
