"""The arguments with which the lab runs pytest."""

VM = "tests/workers/runtimes/firecracker/vm"
CONFORMANCE = "tests/workers/runtimes/conformance"
SESSIONS = "tests/workers/sessions"
PREVIEWS = "tests/servers/previews/test_serving.py"
HOST = "tests/workers/runtimes/host"
GVISOR = "tests/workers/runtimes/gvisor/test_gvisor.py"

# One template serves all of these. Each further shape or image would cost a boot.
QUICK = (
    f"{VM}/test_lab.py::test_the_clock_keeps_time",
    f"{VM}/test_jail.py",
    f"{VM}/test_clones.py::test_clones_differ_in_their_random_numbers_share_no_file_and_know_the_time",
    f"{VM}/test_endings.py::test_success",
    f"{VM}/test_endings.py::test_a_timeout",
    f"{VM}/test_endings.py::test_a_vmm_that_dies_under_an_action",
    f"{VM}/test_endings.py::test_a_vm_that_was_suspended_under_an_action_goes_on",
    f"{VM}/test_fleet.py::test_a_high_risk_job_runs_in_a_restored_vm",
    f"{VM}/test_egress.py",
    f"{VM}/test_checkpoints.py::test_a_copy_has_the_memory_processes_and_files_and_the_parent_runs_on",
    f"{SESSIONS}/test_files.py::test_what_is_written_is_what_steps_see_and_what_is_read",
    f"{CONFORMANCE}/test_users.py::test_root_changes_the_system_and_the_next_action_finds_it_as_built",
    f"{CONFORMANCE}/test_terminals.py::test_a_terminal_has_a_size_and_job_control",
    f"{CONFORMANCE}/test_session_ports.py::test_a_port_carries_bytes_both_ways_past_a_stalled_connection",
    f"{HOST}/test_cgroups.py",
)

# They take about as long as each other, and two labs can run them side by side.
HALVES = (
    (
        VM,
        # The rest of the sessions' tests are alike on every runtime, and too slow here.
        f"{SESSIONS}/test_endings.py::test_a_killed_worker_takes_its_sessions_with_it",
        f"{SESSIONS}/test_endings.py::test_an_idle_session_expires_but_not_while_a_step_runs",
        f"{SESSIONS}/test_endings.py::test_closing_waits_for_no_step_and_is_audited",
        f"{SESSIONS}/test_steps.py::test_a_timeout_stops_the_step_and_keeps_the_session",
        f"{SESSIONS}/test_files.py::test_what_is_written_is_what_steps_see_and_what_is_read",
        f"{SESSIONS}/test_policy.py::test_the_network_is_accounted_by_step_and_goes_with_its_grant",
        f"{SESSIONS}/test_port_policy.py",
        f"{SESSIONS}/test_carried_secrets.py",
        f"{SESSIONS}/test_durable.py::test_when_its_sandbox_dies_it_goes_on_from_the_last_result",
        "tests/client/processes/test_acceptance.py",
        "tests/adapters/inspect_ai/test_bridge.py",
        f"{PREVIEWS}::test_an_address_made_on_one_gateway_serves_http_and_websockets_on_another",
        # The lab has cgroup v2, which the host may not.
        f"{HOST}/test_cgroups.py",
        f"{HOST}/test_watchdog.py",
        "tests/workers/agent_link/test_memory_guard.py",
        f"{HOST}/test_capped_worker.py",
        f"{GVISOR}::test_an_action_runs_under_gvisor_and_leaves_nothing",
        f"{GVISOR}::test_a_limit_keeps_the_output_and_leaves_nothing",
        *("-k", "not test_gvisor or usual"),
    ),
    (CONFORMANCE,),
)
WHOLE = (*HALVES[1], *HALVES[0])
