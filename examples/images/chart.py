"""Sends a CSV into a sandbox that has pandas and matplotlib, and saves the chart that it draws.

With `goldcage dev` running:

    sudo goldcage image build charts examples/images/charts.toml
    python examples/images/chart.py
"""

from pathlib import Path

from goldcage import Action, Client

HERE = Path(__file__).parent

with Client() as cage:
    result = cage.run(
        Action.python(
            (HERE / "draw.py").read_text(),
            image="charts",
            files={"sales.csv": HERE / "sales.csv"},
            outputs=["sales.png"],
            timeout=120,  # In a new sandbox, matplotlib first builds its font cache.
        )
    )
    if result.status != "succeeded":
        raise SystemExit(f"{result.status}: {result.error or result.stderr_text}")
    result.files.save("sales.png", Path("sales.png"))
    print(f"{result.stdout_text}Saved sales.png")
