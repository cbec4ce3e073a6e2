"""`afield demo`."""

from pathlib import Path

from afield.cli.options import (
    Backbone,
    Output,
)


def demo(*, output: Output = Path("afield-demo"), backbone: Backbone = None) -> None:
    """Fit, predict, index and search on a small synthetic sample.

    Args:
        output: The directory for the sample and the results.
    """
    from afield.api.demo import run_demo

    run_demo(output, backbone)
