"""What chart.py runs in the sandbox: sales.csv in, sales.png out."""

import pandas

sales = pandas.read_csv("sales.csv")
table = sales.pivot_table("units", index="quarter", columns="fruit", aggfunc="sum")
axes = table.plot.bar(title="Fruit sold", ylabel="units", rot=0)
axes.figure.savefig("sales.png")
print(f"{sales['units'].sum()} units in {len(table)} quarters")
