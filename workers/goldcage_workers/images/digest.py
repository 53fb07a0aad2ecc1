"""An image's digest, which is the same for its folder and for its packed file."""

import hashlib
import json
import os
import stat

from goldcage_core.patience import check
from goldcage_workers.images.erofs.layout import Node, Tree
from goldcage_workers.images.erofs.trees import damaged


def digest_of(tree: Tree, settings: str) -> str:
    """Returns the SHA-256 of the settings and the files.

    It covers names, kinds, modes, owners and contents, but not times.
    """
    digest = hashlib.sha256(settings.encode())
    ahead, entered, linked = [("", tree.root())], set[object](), dict[object, str]()
    while ahead:
        above, folder = ahead.pop()
        if folder.place in entered:
            raise damaged()
        entered.add(folder.place)
        entries = [(above + os.fsdecode(name), node) for name, node in tree.children(folder)]
        entries.sort(key=lambda each: each[0])
        for path, node in entries:
            check()
            content = linked.get(node.shared) or _content(tree, node)
            if node.shared:
                linked[node.shared] = content
            digest.update(json.dumps([path, node.mode, node.uid, node.gid, content]).encode())
        ahead += [(f"{path}/", node) for path, node in entries[::-1] if stat.S_ISDIR(node.mode)]
    return digest.hexdigest()


def _content(tree: Tree, node: Node) -> str:
    if not stat.S_ISREG(node.mode):
        return os.fsdecode(tree.target(node)) if stat.S_ISLNK(node.mode) else ""
    digest = hashlib.sha256()
    for data in tree.content(node):
        digest.update(data)
    return digest.hexdigest()
