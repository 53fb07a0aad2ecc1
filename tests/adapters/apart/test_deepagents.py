import pytest

OUTDATED = {
    # These want relative paths or folders. deepagents gives absolute paths of files, and its
    # permission rules would not match a relative one.
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    # deepagents tells the model that a write replaces a file.
    "test_write_existing_file_fails",
}
"""The suite's tests that the pinned deepagents' own protocol contradicts, for every backend."""


@pytest.mark.timeout(900)
def test_langchains_whole_suite_and_our_own_checks(shared, checks):
    env = shared.env | {"GATEWAY": shared.gateway.url, "GATEWAY_KEY": shared.gateway.key()}
    passed, failed = checks("deepagents", "-ppytest_asyncio.plugin", "--asyncio-mode=auto", env=env)
    assert set(failed) == {f"TestStandard.{name}" for name in OUTDATED}
    standard = [name for name in passed + failed if name.startswith("TestStandard.")]
    assert len(standard) == 85 + 1  # One more sees that none is overridden.


@pytest.mark.timeout(900)
def test_the_rest_of_the_suite_on_the_release_that_it_was_written_for(shared, checks):
    chosen = [f"::TestStandard::{name}" for name in OUTDATED]
    passed, failed = checks("deepagents-0.6", env=shared.env, chosen=chosen)
    assert (len(passed), failed) == (len(OUTDATED), [])
