"""The id of what a request makes, which client and gateway each work out for themselves."""

import hashlib

HEADER = "Goldcage-Submission"


def job_id(key: str, nonce: str) -> str:
    """Works out the id of the job that a request makes.

    A repeated request names the same job. Without the key, nobody can name another's.
    """
    return hashlib.sha256(f"goldcage job 1\n{key}\n{nonce}".encode()).hexdigest()[:24]


def in_batch(nonce: str, index: int) -> str:
    """The nonce of one action among those that share a request's."""
    return f"{nonce}\n{index}"
