"""The files through which the login node and a job talk, in the job's folder."""

from fidopt.contracts.documents import Contract
from fidopt.contracts.runs import Limits, Outcome
from fidopt.sandbox.apptainer.containers import Container
from fidopt.sandbox.hardware import Processors

ORDER_FILE, STARTED_FILE, REPORT_FILE = "order.json", "started", "report.json"
MODEL_FOLDER = "model"


class Order(Contract):
    container: Container
    limits: Limits
    gpu: bool
    probe: bool = False


class Report(Contract):
    outcome: Outcome | None = None
    fault: str | None = None
    """Why the node could not run the program."""
    processors: Processors | None = None
    network_problem: str | None = None
