"""Analyses a CSV file in the code interpreter, and saves a chart as revenue.png in the current directory."""

import base64
import os
import sys
from pathlib import Path

from e2b_code_interpreter import Result, Sandbox

SALES_CSV = """\
month,region,revenue
January,North,120
January,South,90
January,West,60
February,North,135
February,South,110
February,West,95
"""

# A cell's last expression is its result, as in a notebook.
TOTALS_CELL = """
import pandas

sales = pandas.read_csv("/home/user/sales.csv")
totals = sales.groupby("region", as_index=False)["revenue"].sum()
totals
"""

# Cells share their variables, so this one can use `totals`.
CHART_CELL = """
import matplotlib.pyplot as plt

plt.bar(totals["region"].tolist(), totals["revenue"].tolist())
plt.title("Revenue by region")
plt.ylabel("Revenue (EUR)")
plt.show()
"""


def run_cell(sandbox: Sandbox, code: str) -> Result:
    """Run a cell and return its first result. The SDK reports an error in a cell instead of raising it."""
    execution = sandbox.run_code(code)
    if execution.error:
        sys.exit(f"The cell failed with {execution.error.name}: {execution.error.value}")
    return execution.results[0]


def main() -> None:
    if not os.environ.get("E2B_API_URL"):
        sys.exit('E2B_API_URL is not set, so the SDK would call E2B\'s cloud. Run: eval "$(hullbox env)"')

    # On a server that has just started, a create waits for the interpreter's first boot.
    with Sandbox.create(timeout=900, request_timeout=600, allow_internet_access=False) as sandbox:
        sandbox.files.write("/home/user/sales.csv", SALES_CSV)
        table = run_cell(sandbox, TOTALS_CELL)
        figure = run_cell(sandbox, CHART_CELL)

    # A DataFrame arrives as one list for each column.
    for region, revenue in zip(table.data["region"], table.data["revenue"], strict=True):
        print(f"{region}: {revenue}")

    # A figure arrives twice: as a picture, and as data that a program or a model can read.
    Path("revenue.png").write_bytes(base64.b64decode(figure.png))
    labels = ", ".join(bar.label for bar in figure.chart.elements)
    print(f"Saved revenue.png: {figure.chart.title}, a {figure.chart.type.value} chart of {labels}")


if __name__ == "__main__":
    main()
