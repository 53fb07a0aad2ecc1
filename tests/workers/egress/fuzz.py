"""Feeds the proxy mangled requests, handshakes and replies, under a cap on memory and CPU time.

python -m tests.workers.egress.fuzz [ROUNDS [SEED]]
"""

import gzip
import logging
import os
import random
import resource
import socket
import ssl
import sys
from collections import Counter
from contextlib import suppress

from goldcage_core.policy import Profile
from goldcage_workers.egress import EgressProxy
from tests.workers.egress.support import VALUE, Server, chunk, dial, read_all, reply, say, tunnel

MEMORY = 256 << 20
BITS = [
    *(b"\r\n", b"\n", b"\r", b"\0", b" ", b"\t", b":", b"@", b"[", b"]", b"%", b"\xff", b"\x1b"),
    *(b"-1", b"9" * 5000, b"f" * 20, b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n"),
    *(b"Host: other.test\r\n", b"Connection: close\r\n", b"Expect: 100-continue\r\n", b"HEAD"),
    *(b"Content-Encoding: deflate\r\n", b"Upgrade: x\r\n", b"101", b"204", b"Basic "),
]


def mangle(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([0, 1, 1, 1, 2, 5])):
        at = chance.randrange(len(data) + 1)
        match chance.randrange(6):
            case 0:
                data[at : at + 1] = chance.randbytes(1)
            case 1:
                del data[at : at + chance.choice([1, 4, 1000])]
            case 2:
                data[at:at] = data[at : at + 8] * chance.choice([2, 40, 20_000])
            case 3:
                data[at:at] = chance.choice(BITS)
            case _:
                line = data.find(b"\n", at) + 1
                data[line:line] = chance.choice(BITS)
    return bytes(data)


def client_hello():
    said = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
        ssl.MemoryBIO(), said, server_hostname="api.test"
    )
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return said.read()


def in_a_tunnel(proxy, port, data):
    with dial(proxy, b"CONNECT api.test:%d HTTP/1.0\r\n\r\n" % port) as sock:
        assert sock.recv(4096).startswith(b"HTTP/1.1 200 ")
        with suppress(OSError):
            sock.sendall(data)
            sock.shutdown(socket.SHUT_WR)
        return read_all(sock)


def under_tls(proxy, port, data):
    with tunnel(proxy, "api.test", port) as sock, suppress(OSError):
        sock.sendall(data)
        socket.socket.shutdown(sock, socket.SHUT_WR)
        return read_all(sock)
    return b""


def fuzz(server, rounds, chance):
    port, hello = server.port, client_hello()
    secret = {"from": "env:FUZZED", "hosts": [f"api.test:{port}"], "plain_http": True}
    hosts = [f"api.test:{port}", f"127.0.0.1:{port}"]
    profile = Profile(hosts=hosts, secrets={"TOKEN": secret}, max_connections=10 * rounds)
    packed = gzip.compress(b"hello" * 100, mtime=0)
    answers = [
        reply(packed, "Content-Encoding: gzip"),
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"hello") + chunk(b""),
    ]

    def mangled_reply(request):
        request.close_connection = True
        yield answer

    server.routes["/mangled"] = mangled_reply
    statuses = Counter()
    with EgressProxy(profile, resolver=lambda _: ["127.0.0.1"]) as proxy:
        url, token = b"http://api.test:%d" % port, proxy.env["TOKEN"].encode()
        head = b" HTTP/1.1\r\nHost: api.test\r\nAuthorization: " + token + b"\r\n"
        requests = [
            b"GET URL/a?b" + head + b"\r\n",
            b"PUT URL/" + head + b"Content-Length: 5\r\n\r\nhelloGET URL/" + head + b"\r\n",
            b"POST URL/" + head + b"Transfer-Encoding: chunked\r\n\r\n" + chunk(b"hi") + chunk(b""),
        ]
        in_a_tunnel(proxy, port, hello.replace(b"api.test", b"api.t\xffst"))
        for _ in range(rounds):
            request, answer = chance.choice(requests), mangle(chance, chance.choice(answers))
            match chance.randrange(12):
                case 0:
                    in_a_tunnel(proxy, port, mangle(chance, hello))
                    continue
                case 1:
                    heard = under_tls(proxy, port, mangle(chance, request.replace(b"URL", b"")))
                case 2:
                    heard = in_a_tunnel(proxy, port, mangle(chance, request.replace(b"URL", b"")))
                case 3:
                    heard = say(proxy, mangle(chance, b"CONNECT " + url[7:] + head + b"\r\n"))
                case 4 | 5 | 6:
                    heard = say(proxy, b"GET " + url + b"/mangled" + head + b"\r\n")
                    assert heard, answer
                case _:
                    heard = say(proxy, mangle(chance, request.replace(b"URL", url)))
            assert heard[:9] in (b"", b"HTTP/1.1 "), heard
            assert VALUE.encode() not in heard
            statuses[heard[9:12].decode()] += 1
            assert all(seen.headers["Host"] in hosts for seen in server.seen)
            server.seen.clear()
    assert all(each.host.isprintable() and len(each.host) < 255 for each in proxy.decisions)
    assert len(proxy.decisions) < 150
    assert {"200", "400", "403", "431", "502"} <= set(statuses), statuses
    return statuses


def main(rounds=1500, seed=0):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (20 + rounds // 25,) * 2)
    logging.basicConfig(format="%(message)s: %(cause)s\n%(stack)s")
    os.environ["FUZZED"] = VALUE
    with Server() as server:

        def confine(event, arguments):
            elsewhere = event == "socket.connect" and arguments[1] != ("127.0.0.1", server.port)
            assert not elsewhere
            assert event != "socket.getaddrinfo"

        sys.addaudithook(confine)
        print(dict(fuzz(server, rounds, random.Random(seed))))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
