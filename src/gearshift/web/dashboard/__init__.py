"""The dashboard. Its figures come from the functions that the commands call, and opening a page changes nothing."""

from gearshift.web.dashboard.charts import warm_up
from gearshift.web.dashboard.pages import routes

__all__ = ["routes", "warm_up"]
