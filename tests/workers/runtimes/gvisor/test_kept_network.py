"""The next action in a kept sandbox finds nothing on its loopback."""

from goldcage import Action
from tests.support.waiting import WAIT

HIDE_SOCKETS = """
from socket import *
named, port = socket(AF_UNIX), socket()
named.bind("\\0left")
port.bind(("127.0.0.1", 8000))
near, far = socketpair()
send_fds(near, [b"x"], [named.fileno(), port.fileno(), near.fileno(), far.fileno()])
"""
SEND_A_PACKET = "from socket import *\nsocket(type=SOCK_DGRAM).sendto(b'x', ('127.0.0.1', 9))"
LOOK = """
from socket import *
print(open("/proc/net/dev").read().split("lo:")[1].split()[:2])
socket(AF_UNIX).bind("\\0left")
socket().bind(("127.0.0.1", 8000))
"""


def test_what_one_action_leaves_on_the_loopback_the_next_does_not_find(cage, fleet):
    fleet.start_worker(slots=1, warm=0)
    for leave in (HIDE_SOCKETS, SEND_A_PACKET):
        actions = map(Action.python, ("pass", leave, LOOK, LOOK))
        results = list(cage.map(actions, WAIT, share_kernel=True, window=1))
        assert [(each.status, each.stderr) for each in results] == [("succeeded", b"")] * 4
        assert [each.stdout for each in results[2:]] == [b"['0', '0']\n"] * 2
