"""The variables that lead an action's programs to the egress proxy."""

from collections.abc import Collection

from goldcage_core.policy.packages import Manager

PROXY_PORT = 3128
TRUST_PATH = "/run/goldcage/ca.pem"

PROXY = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
NO_PROXY = ("no_proxy", "NO_PROXY")
TRUST = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE"),
)
SWITCHES = ("NODE_USE_ENV_PROXY",)
CONFIGURATION: dict[Manager, tuple[str, str]] = {
    "apt": ("APT_CONFIG", "/run/goldcage/apt.conf"),
    "npm": ("NPM_CONFIG_GLOBALCONFIG", "/run/goldcage/npmrc"),
    "pip": ("PIP_CONFIG_FILE", "/run/goldcage/pip.conf"),
}
"""Each package manager's variable, and the file to which it leads."""
ALL = frozenset((*PROXY, *NO_PROXY, *TRUST, *SWITCHES))


def for_grants(hosts: Collection[str], packages: Collection[Manager]) -> dict[str, str]:
    """Gives their values under a profile with these hosts and packages."""
    # The sandbox's loopback stays its own, unless the profile means the worker's by that name.
    local = {"localhost": "localhost", "127.0.0.1": "127.0.0.1", "::1": "[::1]"}
    local |= {"0.0.0.0": "0.0.0.0", "sandbox": "sandbox"}
    direct = ",".join(
        name
        for name, pattern in local.items()
        if not any(each == pattern or each.startswith(f"{pattern}:") for each in hosts)
    )
    return {
        **dict.fromkeys(PROXY, f"http://127.0.0.1:{PROXY_PORT}"),
        **dict.fromkeys(NO_PROXY, direct),
        **dict.fromkeys(TRUST, TRUST_PATH),
        **dict.fromkeys(SWITCHES, "1"),
        **dict(CONFIGURATION[manager] for manager in packages),
    }
