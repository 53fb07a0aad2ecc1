"""The operator's policy: what it grants, and the risk that it gives an action."""

from goldcage_core.policy.policy import Decision, Policy
from goldcage_core.policy.profiles import Profile, Secret
from goldcage_core.policy.reading import load_policy
from goldcage_core.policy.watching import PolicyFile

__all__ = ["Decision", "Policy", "PolicyFile", "Profile", "Secret", "load_policy"]
