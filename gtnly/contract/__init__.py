"""Plan a contraction from shapes once, then run it as reshapes and matrix products."""

from gtnly.contract.network import BATCH, Kernel, Network
from gtnly.contract.plan import Plan
from gtnly.contract.run import along, run
from gtnly.contract.search import Planner, plan_product, plan_rebuild

__all__ = ["BATCH", "Kernel", "Network", "Plan", "Planner"]
__all__ += ["along", "plan_product", "plan_rebuild", "run"]
