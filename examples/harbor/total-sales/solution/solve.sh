#!/bin/bash
python3 >total <<'END'
import csv

print(sum(int(row["amount"]) for row in csv.DictReader(open("sales.csv"))))
END
