"""Whatever a sandbox writes, a reply stays small, visible and complete in its paging."""

from hypothesis import given
from hypothesis import strategies as st

from goldcage_servers.mcp import sizing
from goldcage_servers.mcp.replies import Reply

texts = st.text(st.sampled_from("ab \n\r\x1b[0m\0é😀\u202e\U000e0041"), max_size=300)
PNG = b"\x89PNG\r\n\x1a\n"


@given(texts, st.integers(0, 200))
def test_clipping_keeps_a_head_and_a_tail_and_counts_the_rest(text, size):
    clipped = sizing.clip(text, size, "Hint.")
    if len(text) <= size:
        assert clipped == text
        return
    head, _, rest = clipped.partition("\n[... ")
    count, _, tail = rest.partition(" characters left out. Hint. ...]\n")
    assert text.startswith(head)
    assert text.endswith(tail)
    assert len(head) + len(tail) == len(text) - int(count) <= size


@given(st.lists(st.integers(0, 500), max_size=4), st.integers(0, 1000))
def test_shares_waste_nothing_and_starve_nobody(sizes, total):
    shares = sizing.shares(sizes, total)
    assert sum(shares) == min(total, sum(sizes))
    for share, size in zip(shares, sizes, strict=True):
        assert min(size, total // len(sizes)) <= share <= size


@given(texts, st.integers(10, 100))
def test_pages_join_up_into_the_whole_file(text, size):
    offset, pages = 0, []
    while offset < len(text):
        shown, offset = sizing.page(text, offset, size)
        assert 0 < len(shown) <= size
        pages.append(shown)
    assert "".join(pages) == sizing.visible(text)


@given(texts)
def test_nothing_unseen_is_left(text):
    assert all(each.isprintable() or each in "\r\n" for each in sizing.plain(text))


def test_colours_are_dropped_and_other_escapes_spelt_out():
    assert sizing.plain("\x1b[1;31mred\x1b[0m \x1b]0;title\x07") == r"red \x1b]0;title\x07"


def test_a_reply_says_which_images_it_has_no_room_for():
    reply = Reply([])
    reply.show("Big", PNG + bytes(sizing.IMAGE_BYTES))
    reply.show("Markup", b"<svg/>")
    for number in range(9):
        reply.show(f"Small{number}", PNG)
    assert reply.images == [("image/png", PNG)] * 8
    assert [each.split()[0] for each in reply.paragraphs] == ["Big", "Markup", "Small8"]
