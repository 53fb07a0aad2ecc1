"""Which of botocore's errors may pass by themselves. Import it only where boto3 is installed."""

from botocore import exceptions

_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "RequestExpired")
_PASSING = ("RequestTimeout", "BadDigest", "IncompleteBody", "ConditionalRequestConflict")
_THROTTLED = ("SlowDown", "Throttling", "ThrottlingException", "InternalError")
_BROKEN_LINK = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.CredentialRetrievalError,
    exceptions.MetadataRetrievalError,
)


def answer_in(error: Exception) -> tuple[str, int]:
    """The service's code and HTTP status, if it answered."""
    response = error.response if isinstance(error, exceptions.ClientError) else {}
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return response.get("Error", {}).get("Code", ""), status


def expired(error: Exception) -> bool:
    """Whether the credentials have to be read afresh, by a new session."""
    if isinstance(error, RuntimeError):  # botocore's word for a renewal that came too late.
        return "expired" in str(error)
    return answer_in(error)[0] in _EXPIRED


def untrusted(error: Exception) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def passing(error: Exception) -> bool:
    """Whether the service is busy, at fault or out of reach."""
    code, status = answer_in(error)
    if code in (*_PASSING, *_THROTTLED) or status in (408, 429, 500, 502, 503, 504):
        return True
    return isinstance(error, _BROKEN_LINK) and not untrusted(error)
