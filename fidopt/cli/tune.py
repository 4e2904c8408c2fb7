"""`fidopt tune`."""

from typing import Annotated

import typer

from fidopt.cli.limits import DEFAULT_MEMORY, DEFAULT_TIMEOUT, Gpu, Memory, Rerun, Threads, Timeout, parse_limits
from fidopt.cli.summaries import plain_faults, print_table, report


def tune(
    method: Annotated[str, typer.Argument(help="A method's name, or name@variant.")],
    family: Annotated[str, typer.Option(help="A family of datasets/families.json.")],
    tries: Annotated[
        list[str], typer.Option("--try", metavar="LABEL=SETTINGS", help="Settings for FIDOPT_SETTINGS. Give several.")
    ],
    gpu: Gpu = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    memory: Memory = DEFAULT_MEMORY,
    threads: Threads = None,
    rerun: Rerun = None,
) -> None:
    """Compare a method's settings on a family's development cases, never its test cases."""
    from fidopt.contracts.methods import find_method
    from fidopt.local import tune as tuning
    from fidopt.local.run import RunOptions

    options = RunOptions(parse_limits(timeout, memory, threads), gpu, rerun, report)
    with plain_faults():
        standings = tuning.tune(find_method(method), family, tuning.parse_trials(tries), options)
    rows = [("Label", "Mean rank", *standings[0].means, "Failed cases", "Settings")]
    for standing in standings:
        numbers = (f"{standing.mean_rank:.2f}", *(f"{mean:.4f}" for mean in standing.means.values()))
        rows.append((standing.trial.label, *numbers, str(standing.failed_cases), standing.trial.settings))
    print_table(rows)
