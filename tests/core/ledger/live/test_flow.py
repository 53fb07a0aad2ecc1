"""The state machine of a stream, over a channel that loses, repeats and reorders."""

import random

import pytest

from goldcage_core.ledger.live import packets
from goldcage_core.ledger.live.flow import CHUNK, LEAST_WINDOW, MOST_WINDOW, Flow, Segment

NAME = bytes(packets.NAME_BYTES)


class End:
    def __init__(self, data):
        self.flow, self.data, self.at, self.read = Flow(), data, 0, bytearray()
        self.coming = []

    def write(self, most):
        if piece := self.data[self.at : self.at + min(most, self.flow.room)]:
            self.flow.write(piece)
            self.at += len(piece)
        elif self.flow.room:
            self.flow.write_end()

    def take(self, most):
        self.read += (piece := self.flow.arrived[:most])
        self.flow.take(len(piece))

    def sent(self):
        segments, self.flow.outbox = self.flow.outbox, []
        return [packets.segment_packet(NAME, NAME, segment) for segment in segments]

    def receive(self, index=0):
        self.flow.receive(packets.Packet.read(self.coming.pop(index)).segment())

    @property
    def done(self):
        flow = self.flow
        return flow.wrote_all and flow.confirmed and flow.received_all and not flow.arrived


@pytest.mark.parametrize("seed", range(60))
def test_every_byte_arrives_once_and_in_order_in_bounded_memory(seed):
    chance = random.Random(seed)
    loss, repeat, swap = (chance.choice([0, 0.05, 0.4]) for _ in range(3))
    ends = [End(chance.randbytes(chance.choice([0, 1, 5000, 3 * MOST_WINDOW]))) for _ in "ab"]

    for _ in range(200_000):
        if all(end.done for end in ends):
            break
        end, other = chance.sample(ends, 2)
        size = chance.choice([1, 100, CHUNK, MOST_WINDOW])
        match chance.choices("wtrkn", [6, 3, 12, 1, 0.2])[0]:
            case "w":
                end.write(size)
            case "t":
                end.take(size)
            case "r" if end.coming:
                end.receive(chance.randrange(len(end.coming)) if chance.random() < swap else 0)
            case "k":
                end.flow.window = chance.randint(LEAST_WINDOW, MOST_WINDOW)
                end.flow.tick()
            case "n":  # Its subscription dropped, and came back.
                end.coming.clear()
                end.flow.report(again=True)
        for message in end.sent():
            if chance.random() >= loss:
                other.coming += [message] * (1 + (chance.random() < repeat))
        assert len(end.flow.arrived) <= MOST_WINDOW
        assert end.at - len(other.read) <= MOST_WINDOW
        assert not end.flow.received_all or len(end.read + end.flow.arrived) == len(other.data)

    assert all(end.done for end in ends)
    assert (ends[0].read, ends[1].read) == (ends[1].data, ends[0].data)


def test_a_keystroke_and_its_echo_are_one_message_each():
    near, far = End(b"x"), End(b"x")
    for end, other in ((near, far), (far, near)):
        end.write(1)
        other.coming += end.sent()
        assert len(other.coming) == 1
        other.receive()
        other.take(1)

    assert near.sent() == []
    assert near.flow.confirmed


def test_nothing_is_sent_again_to_an_end_that_is_only_slow():
    end = End(bytes(LEAST_WINDOW))
    end.write(CHUNK)
    end.sent()

    for _ in range(10):
        end.flow.tick()

    assert not any(segment.data for segment in end.flow.outbox)


def test_bytes_beyond_the_window_are_not_kept():
    flow = Flow()

    flow.receive(Segment(0, 0, 0, bytes(MOST_WINDOW + 1)))

    assert not flow.arrived
