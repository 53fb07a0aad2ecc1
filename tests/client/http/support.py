"""What the gateway was asked."""

WATCH = ("POST", "/v1/batches/results")


def asked(door, what=None):
    return [each for each in door.served.requests if what in (None, each[:2])]
