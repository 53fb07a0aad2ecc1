"""Reads what EC2's metadata service, version 2, says of this host."""

import http.client
import json
import os
import time
import urllib.error
import urllib.request
from datetime import datetime

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from goldcage_core.errors import ConfigError
from goldcage_workers.aws.api import AwsError

SPOT_WARNING = 120.0


def endpoint() -> str:
    if named := os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT"):
        if not named.startswith("http://"):
            raise ConfigError("AWS_EC2_METADATA_SERVICE_ENDPOINT must begin with http://")
        return named.rstrip("/")
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise ConfigError(
            "a worker with GOLDCAGE_AWS_FLEET needs the metadata service; "
            "unset that or AWS_EC2_METADATA_DISABLED"
        )
    return "http://169.254.169.254"


def seconds_left(notice: str, now: float) -> float:
    """Returns the seconds until a Spot notice takes effect.

    One that cannot be read is still a notice.
    """
    try:
        left = datetime.fromisoformat(json.loads(notice)["time"]).timestamp() - now
    except (ValueError, LookupError, TypeError):
        return SPOT_WARNING
    return min(max(left, 0), SPOT_WARNING)


class Metadata:
    """A client of EC2's metadata service."""

    def __init__(self) -> None:
        self._endpoint, self._token = endpoint(), ""
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def instance_id(self) -> str:
        if found := self._get("instance-id"):
            return found
        raise AwsError("the metadata service names no instance; outside EC2, unset [aws] fleet")

    def terminating(self) -> bool:
        return self._get("autoscaling/target-lifecycle-state") == "Terminated"

    def spot_seconds_left(self) -> float | None:
        notice = self._get("spot/instance-action")
        return None if notice is None else seconds_left(notice, time.time())

    @retry(
        retry=retry_if_exception_type(AwsError),
        stop=stop_after_attempt(3),
        wait=wait_fixed(0.1),
        reraise=True,
    )
    def _get(self, path: str) -> str | None:
        try:
            self._token = self._token or self._ask(
                "PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "21600"}
            )
            return self._ask("GET", f"meta-data/{path}", {"X-aws-ec2-metadata-token": self._token})
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == 404:
                return None
            self._token = ""
            raise AwsError(
                f"EC2's metadata service failed ({error}); outside EC2, unset [aws] fleet"
            ) from None

    def _ask(self, method: str, path: str, headers: dict[str, str]) -> str:
        request = urllib.request.Request(
            f"{self._endpoint}/latest/{path}", method=method, headers=headers
        )
        with self._opener.open(request, timeout=2) as reply:
            return str(reply.read(4096).decode(errors="replace").strip())
