"""Stops a framework from reaching any host but this one, and notes that it tried."""

import os
import sys


def hook(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "localhost", b"127.0.0.1"):
        with open(os.environ["OUTSIDE_HOSTS"], "a") as noted:
            print(host, file=noted)
        raise OSError(f"tests do not reach {host}")


sys.addaudithook(hook)
