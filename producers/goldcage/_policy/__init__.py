"""The operator's policy: what it grants, and the risk that it gives an action."""

from goldcage._policy.policy import Decision, Policy
from goldcage._policy.profiles import Profile, Secret
from goldcage._policy.watching import PolicyFile

__all__ = ["Decision", "Policy", "PolicyFile", "Profile", "Secret"]
