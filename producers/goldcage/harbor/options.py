"""What `harbor run --ek NAME=VALUE` may say."""

from harbor.environments.options import EnvironmentOptions
from pydantic import ConfigDict, Field

from goldcage_core.contract.options import DAY, AnyCaseRisk, Name, Number


class Options(EnvironmentOptions):
    """Harbor writes these into a job's folder, so they hold no URL and no key."""

    model_config = ConfigDict(coerce_numbers_to_str=True, use_attribute_docstrings=True)

    profile: Name | None = None
    """The operator's profile for tasks that may have a network. With none, no task has one."""
    build_profile: Name | None = None
    """The profile for builds, if that is not to be `profile`."""
    risk: AnyCaseRisk | None = None
    """How strong a sandbox builds and trials get."""
    tenant: Name = "default"
    """Whose they are, over Redis. At a gateway, the key decides."""
    idle: Number | None = Field(default=None, ge=1, le=7 * DAY)
    """The seconds for which a sandbox may go unused. The default is an hour."""
    lifetime: Number | None = Field(default=None, ge=1, le=7 * DAY)
    """The seconds for which a sandbox may last. The default is a day."""
