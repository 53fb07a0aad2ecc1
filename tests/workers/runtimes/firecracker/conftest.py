import os

# Those tests need working KVM; `python -m tests.lab test` finds or emulates it.
if "high" not in os.environ.get("GOLDCAGE_TEST_RISKS", ""):
    collect_ignore = ["vm"]
