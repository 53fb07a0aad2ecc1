from tests.workers.runtimes.conformance.features import DOCS, TABLE, table


def test_the_table_in_the_docs_is_the_suites():
    mend = "run `python -m tests.workers.runtimes.conformance.features`"
    assert TABLE.search(DOCS.read_text())[0] == table(), mend


def test_every_runtime_is_tested_for_every_feature():
    assert "untested" not in table()
