"""Lists the runtimes, and which serve a risk unless the operator names one."""

from pkgutil import resolve_name
from typing import NamedTuple

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import ConfigError
from goldcage_core.explain import nearest, quote
from goldcage_workers.runtimes.base import Runtime


class Driver(NamedTuple):
    """A runtime's entry in the registry: its risk, its class, and whether it serves by default."""

    risk: Risk
    path: str
    usual: bool = True


DRIVERS = {
    "bubblewrap": Driver(Risk.LOW, "bubblewrap:Bubblewrap"),
    "wasm": Driver(Risk.LOW, "wasm:Wasm"),
    "gvisor": Driver(Risk.MEDIUM, "gvisor:Gvisor"),
    "gvisor-docker": Driver(Risk.MEDIUM, "docker:GvisorDocker", usual=False),
    "firecracker": Driver(Risk.HIGH, "firecracker:Firecracker"),
}


def drivers_for(risk: Risk, chosen: str | None = None) -> list[str]:
    """Returns the names of the drivers that a worker at this risk should try."""
    able = [name for name, driver in DRIVERS.items() if driver.risk == risk]
    if chosen is None:
        return [name for name in able if DRIVERS[name].usual]
    if chosen not in able:
        raise ConfigError(
            f"runtime: {quote(chosen)} does not serve {risk} risk; {nearest(chosen, able)}"
        )
    return [chosen]


def runtime_named(name: str, settings: Settings) -> Runtime:
    runtime: type[Runtime] = resolve_name(f"goldcage_workers.runtimes.{DRIVERS[name].path}")
    return runtime(settings)


def drivers_asked(risk: Risk | None, name: str | None) -> list[str]:
    """Returns the driver `name`, or else each that a worker would use at `risk`, or at any."""
    if name is not None and risk is None:
        if name not in DRIVERS:
            raise ConfigError(f"no runtime is named {quote(name)}; {nearest(name, DRIVERS)}")
        return [name]
    return [driver for each in ([risk] if risk else Risk) for driver in drivers_for(each, name)]
