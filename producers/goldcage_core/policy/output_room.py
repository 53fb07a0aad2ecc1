"""How much output a policy lets an action keep that sets no `max_output` of its own."""

from contextlib import suppress

from goldcage_core.contract.action import Outline
from goldcage_core.contract.options import MAX_OUTPUT_BYTES
from goldcage_core.errors import InvalidAction
from goldcage_core.policy.policy import Policy


def output_room(
    policy: Policy, action: Outline, tenant: str, text: bytes, most: int = MAX_OUTPUT_BYTES
) -> int | None:
    """Finds the largest `max_output`, up to `most`, that is not refused and raises no risk.

    None if the action gives its own, or may have no more than the default.
    """
    if action.gives("max_output"):
        return None
    usual = policy.decide(action, tenant=tenant, text=text)
    edges = {most, usual.profile.max_output if usual.profile else None}
    edges |= {int(edge) for rule in policy.rules if rule.above and (edge := rule.above.max_output)}
    within = (edge for edge in edges if edge and action.max_output < edge <= most)
    for room in sorted(within, reverse=True):
        with suppress(InvalidAction):
            wide = action.model_copy(update={"max_output": room})
            if policy.decide(wide, tenant=tenant, text=text).risk == usual.risk:
                return room
    return None
