"""One secret in AWS Secrets Manager. No message here may hold any part of its value."""

import os
import random
import threading
from time import monotonic
from typing import Any

from goldcage_core.errors import ConfigError, Unavailable

KEPT_SECONDS = 60.0
REST_SECONDS = 1.0
"""About how long nobody in this process asks again after a fault that may pass."""


class ManagedSecret:
    """Fetches a secret for all of a worker's slots, one call at a time."""

    def __init__(self, secret_id: str) -> None:
        self._id, self._asking = secret_id, threading.Lock()
        self._client: Any = None
        self._kept = 0.0, b""
        self._resting = 0.0, ""

    def kept(self) -> bytes | None:
        until, value = self._kept
        return value if monotonic() < until else None

    def fetch(self) -> bytes:
        """Tries once, and may block. An error gives only the cause and the mend."""
        with self._asking:
            if (value := self.kept()) is not None:
                return value
            if monotonic() < self._resting[0]:
                raise Unavailable(self._resting[1])
            try:
                value = self._ask()
            except Unavailable as error:
                self._resting = monotonic() + REST_SECONDS * random.uniform(0.5, 1.5), str(error)
                raise
            self._kept = monotonic() + KEPT_SECONDS, value
            return value

    def _ask(self) -> bytes:
        try:
            import boto3
            from botocore.config import Config
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise ConfigError("install goldcage[aws] on the worker") from None

        arn = self._id.split(":")
        region = arn[3] if arn[0] == "arn" and len(arn) > 3 else os.environ.get("AWS_REGION")
        config = Config(connect_timeout=3, read_timeout=20, retries={"total_max_attempts": 1})
        try:
            self._client = self._client or boto3.Session().client(
                "secretsmanager", region_name=region or None, config=config
            )
            found = self._client.get_secret_value(SecretId=self._id)
        except (ClientError, BotoCoreError, ValueError, RuntimeError) as error:
            raise self._explained(error) from None
        return bytes(
            found["SecretString"].encode() if "SecretString" in found else found["SecretBinary"]
        )

    def _explained(self, error: Exception) -> Unavailable | ConfigError:
        from botocore.exceptions import NoCredentialsError, NoRegionError

        from goldcage_core import aws_faults

        code, _ = aws_faults.answer_in(error)
        cause = f"answered {code}" if code else f"could not be asked ({type(error).__name__})"
        if aws_faults.passing(error):
            return Unavailable(f"Secrets Manager {cause}; try again later")
        self._client = None  # A new session reads the credentials afresh.
        # Where there were some before, their source is more likely away than gone.
        if aws_faults.expired(error) or (isinstance(error, NoCredentialsError) and self._kept[0]):
            return Unavailable(f"Secrets Manager {cause}; renew the worker's AWS credentials")
        if isinstance(error, NoRegionError):
            return ConfigError("set AWS_REGION on the worker, or give the secret's ARN")
        if code:
            return ConfigError(
                f"Secrets Manager {cause}; check the name, the region, and that the worker "
                "may call secretsmanager:GetSecretValue"
            )
        return ConfigError(
            f"Secrets Manager {cause}; check the worker's AWS credentials and network"
        )
