"""Calls to Auto Scaling and CloudWatch, with errors that say what to mend."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from goldcage_core.errors import ConfigError, GoldcageError

_STALE_KEYS = {"ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "RequestExpired"}


class AwsError(GoldcageError):
    """Raised when a call to AWS fails. `code` is the service's error code, if it gave one."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Api:
    """A client of one AWS service, for one thread at a time."""

    def __init__(self, service: str) -> None:
        try:
            import boto3
        except ImportError:
            raise ConfigError("GOLDCAGE_AWS_FLEET needs boto3; install goldcage[aws]") from None
        self._service, self._new_session = service, boto3.Session
        self._client: Any = None
        self._region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not self._region:
            raise ConfigError("GOLDCAGE_AWS_FLEET needs a region; set AWS_REGION")

    def call(self, operation: str, **parameters: object) -> None:
        with self._explained(operation) as client:
            getattr(client, operation)(**parameters)

    def pages(self, operation: str, **parameters: object) -> list[dict[str, Any]]:
        with self._explained(operation) as client:
            return list(client.get_paginator(operation).paginate(**parameters))

    @contextmanager
    def _explained(self, operation: str) -> Iterator[Any]:
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

        try:
            if self._client is None:
                # Few tries, as every caller comes round again with fresher facts.
                retries = {"mode": "standard", "total_max_attempts": 2}
                config = Config(connect_timeout=3, read_timeout=10, retries=retries)
                self._client = self._new_session().client(
                    self._service, region_name=self._region, config=config
                )
            yield self._client
        except ClientError as error:
            fault = error.response.get("Error", {})
            code = fault.get("Code", "an error")
            if code in _STALE_KEYS:  # A session reads keys from a file only once.
                self._client = None
            raise AwsError(f"{operation} answered {code}: {fault.get('Message')}", code) from None
        except BotoCoreError as error:
            if isinstance(error, NoCredentialsError):
                self._client = None
            raise AwsError(
                f"{operation} could not be called ({type(error).__name__}); "
                "check this host's AWS credentials and network"
            ) from None
