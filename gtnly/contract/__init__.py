"""Plan a contraction from shapes once, then run it as reshapes and matrix products."""

from gtnly.contract.costs import CPU, machine_for
from gtnly.contract.network import BATCH, Kernel, Network
from gtnly.contract.plan import Plan
from gtnly.contract.run import along, run
from gtnly.contract.search import Planner, plan_product, plan_rebuild

__all__ = ["BATCH", "CPU", "Kernel", "Network", "Plan", "Planner"]
__all__ += ["along", "machine_for", "plan_product", "plan_rebuild", "run"]
