"""`policy`: checking a policy, asking it about an action, and drafting a profile."""

import json
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, BadParameter, Option

from goldcage_core.contract.status import Risk
from goldcage_core.errors import ConfigError, InvalidAction
from goldcage_infra.cli.commands.common import AsJson, Tenant, group, open_ledger
from goldcage_infra.terminal import notice, one_line, print_json, print_table

app = group("Check, explain and draft the policy.")

Labels = Annotated[list[str] | None, Option(metavar="NAME[=VALUE]", help="Repeatable.")]


@app.command()
def check(
    file: Annotated[Path | None, Argument(help="GOLDCAGE_POLICY if left out.")] = None,
    as_json: AsJson = False,
) -> None:
    """List every mistake in a policy, with its line. Warnings alone exit with 0."""
    from goldcage_core.config.settings import Settings
    from goldcage_core.config.text_files import read_bytes
    from goldcage_core.policy import reading
    from goldcage_infra.cli.policy import advice

    if not (path := file or Settings.load().policy):
        raise ConfigError("no policy is set; name a file, or set GOLDCAGE_POLICY")
    read = reading.read(read_bytes(path))
    warnings = advice.warnings(read)
    if as_json:
        print_json(
            {
                "valid": read.policy is not None,
                "digest": read.policy and read.policy.digest,
                "mistakes": [asdict(each) for each in read.mistakes],
                "warnings": [asdict(each) for each in warnings],
            }
        )
    else:
        for level, found in (("mistake", read.mistakes), ("warning", warnings)):
            for each in found:
                print(one_line(f"{level}: {each.at(path)}"))
        if policy := read.policy:
            sizes = f"profiles: {len(policy.profiles)}, rules: {len(policy.rules)}"
            print(one_line(f"{path} is valid ({sizes}, digest: {policy.digest[:12]})"))
    raise typer.Exit(read.policy is None)


@app.command(context_settings={"allow_interspersed_args": False})
def explain(
    argv: Annotated[
        list[str] | None, Argument(metavar="ARGV", help="A command, after `--`.")
    ] = None,
    action: Annotated[
        str | None, Option(metavar="JSON", help="Or any action, as a line of a batch file.")
    ] = None,
    profile: Annotated[str | None, Option(metavar="NAME")] = None,
    risk: Annotated[Risk | None, Option(case_sensitive=False)] = None,
    image: Annotated[str | None, Option(metavar="NAME")] = None,
    label: Labels = None,
    tenant: Tenant = "default",
    policy: Annotated[Path | None, Option(help="In place of GOLDCAGE_POLICY.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say where an action would run, and why. Runs nothing. Exits with 1 if it is refused."""
    from goldcage_core.config.settings import Settings
    from goldcage_core.contract.action import Action
    from goldcage_core.policy import load_policy
    from goldcage_infra.cli.views import policy as policy_views

    if bool(argv) == bool(action):
        raise BadParameter("give either a command after `--`, or --action")
    try:
        described: Any = json.loads(action) if action else {"command": argv}
    except (ValueError, RecursionError) as error:
        raise InvalidAction(f"--action is not JSON: {error}") from None
    if isinstance(described, dict):
        flags = {"profile": profile, "risk": risk, "image": image}
        described |= {name: value for name, value in flags.items() if value}
    loaded = load_policy(policy or Settings.load().policy)
    asked = Action.from_json(described)
    if asked.snapshot:
        raise InvalidAction(
            "only the fleet knows what it fixes; give its image, profile, risk and limits instead, "
            "which `goldcage snapshots show` prints",
            field="snapshot",
        )
    labels = asked.labels | dict(each.partition("=")[::2] for each in label or ())
    said = policy_views.explain(loaded, asked.model_copy(update={"labels": labels}), tenant)
    if as_json:
        print_json(said)
    elif said["allowed"]:
        print_table((), policy_views.explanation_rows(said))
    else:
        print(one_line(f"refused: {said['refusal']}"))
    raise typer.Exit(not said["allowed"])


@app.command()
def suggest(
    label: Labels = None,
    tenant: Annotated[str | None, Option(metavar="NAME", help="Only this tenant's jobs.")] = None,
    name: Annotated[str, Option(help="What to call the profile.")] = "suggested",
    limit: Annotated[int, Option(min=1, max=10**9, help="The most jobs to read.")] = 1000,
    as_json: AsJson = False,
) -> None:
    """Draft the least profile from what the jobs with these labels used."""
    from goldcage_core.config.settings import Settings
    from goldcage_core.contract.options import check_name
    from goldcage_core.policy import load_policy
    from goldcage_infra.cli.policy import suggest as drafting
    from goldcage_workers.images.store import ImageStore

    if not label:
        raise BadParameter("choose the jobs with --label")
    try:
        check_name(name)
    except ValueError as error:
        raise BadParameter(str(error), param_hint="--name") from None
    settings = Settings.load()
    policy, store = load_policy(settings.policy), ImageStore(settings.home)
    with open_ledger() as ledger:
        jobs = ledger.admin.jobs(labels=label, tenant=tenant)
        draft = drafting.suggest(ledger, islice(jobs, limit), policy, store)
        if next(jobs, None):
            notice(f"only the newest {limit:,} jobs were read; --limit reads more")
    if as_json:
        print_json({"name": name, **asdict(draft)})
    else:
        print(*map(one_line, draft.toml(name)), sep="\n")
