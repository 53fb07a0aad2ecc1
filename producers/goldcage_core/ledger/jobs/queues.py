"""The names of queues. A job's queue says what a worker must have to run it.

medium               processes on the base image
medium[pandas]       processes on another image
medium-own           builds, and processes on a tenant's own image, which any worker can pull
medium-saved         jobs that restore or save a sandbox, on the base image or a tenant's own
medium-saved[pandas] the same on another image
low-wasm             modules that come with their action
low-wasm[python]     a registered module
medium@WORKER        steps of the sessions that this worker holds
"""

from goldcage_core.contract.action import Action
from goldcage_core.contract.status import Risk
from goldcage_core.errors import InvalidAction
from goldcage_core.ledger.records import Spec
from goldcage_core.policy import Decision

BASE = "base"


def queue_name(risk: Risk, *, wasm: bool = False, image: str = BASE) -> str:
    family = f"{risk}-wasm" if wasm else risk.value
    return family if image == BASE else f"{family}[{image}]"


def own_queue(risk: Risk) -> str:
    return f"{risk}-own"


def saved_queue(risk: Risk, image: str = BASE) -> str:
    """Names a queue that only workers with a store serve, and none of an earlier release."""
    return f"{risk}-saved" if image == BASE else f"{risk}-saved[{image}]"


def is_saved(queue: str) -> bool:
    return "@" not in (family := queue.partition("[")[0]) and family.endswith("-saved")


def saved_at(risk: Risk, queue: str) -> str:
    """Names the queue that is to `risk` what this saved one is to its own."""
    return f"{risk}-{queue.partition('-')[2]}"


def steps_queue(risk: str, worker: str) -> str:
    return f"{risk}@{worker}"


def image_for(action: Action | Spec, decision: Decision) -> str:
    """Names the image that the action needs. A registered module is an image too."""
    return action.module or decision.image


def may_be_own(action: Action | Spec, decision: Decision) -> bool:
    """Says whether the action's image is its tenant's, should that have one of the name."""
    if decision.snapshot:  # It has its image, whatever has taken that name since.
        return False
    pinned = decision.profile and decision.profile.image
    return not (action.module or pinned or decision.image == BASE or decision.risk == Risk.LOW)


def no_tools(image: str) -> InvalidAction:
    """Makes the refusal of a list of tools on an image whose programs its tenant chose."""
    return InvalidAction(
        f"{image!r} is the tenant's own, and a list of tools holds only on the operator's images; "
        "use another image or profile",
        field="image",
    )


def queue_for(action: Action | Spec, decision: Decision, *, saved: bool = False) -> str:
    """Names the action's queue. `saved` is for an opening that is durable or pauses on idle."""
    if saved or decision.snapshot:
        return saved_queue(decision.risk, BASE if decision.own_image else decision.image)
    return queue_name(decision.risk, wasm=action.kind == "wasm", image=image_for(action, decision))


def no_pool(risk: Risk, queue: str | None = None) -> str:
    """Says why a job waits on a queue that no worker serves."""
    queue = queue or risk
    start = f"start one with `goldcage worker --risk {risk}`"
    if queue == own_queue(risk):
        return (
            f"no worker at {risk} risk takes builds and tenants' images; upgrade the workers and "
            f"give them the fleet's GOLDCAGE_STORE, or {start}"
        )
    image = queue.partition("[")[2].removesuffix("]")
    if is_saved(queue):
        having = f" and has {image!r}" if image else ""
        return (
            f"no worker at {risk} risk saves and restores sandboxes{having}; upgrade the workers "
            f"and give them the fleet's GOLDCAGE_STORE, or {start}"
        )
    if image:
        return f"no worker at {risk} risk has {image!r}; build it on a worker's host, or {start}"
    what = f"{risk} risk" if queue == risk else "Wasm"
    return f"no worker serves {what}, and nothing weaker will run it; {start}"
