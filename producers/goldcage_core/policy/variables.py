"""The variables that lead an action's programs to the egress proxy."""

PROXY = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
NO_PROXY = ("no_proxy", "NO_PROXY")
TRUST = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE"),
)
SWITCHES = ("NODE_USE_ENV_PROXY",)
ALL = frozenset((*PROXY, *NO_PROXY, *TRUST, *SWITCHES))
