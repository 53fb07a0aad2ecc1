#!/bin/sh
# The last step of building the base image. It runs inside the image.
set -eu

useradd --uid 1000 --user-group --no-create-home --no-log-init \
    --home-dir /home/sandbox --shell /bin/bash sandbox
install -d -o sandbox -g sandbox /home/sandbox /work

# The image never changes, so its bytecode needs no check against the source, and it stays
# valid in a copy that loses the files' times.
python3 -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /usr/lib/python3*

find / -xdev -type f -perm /6000 -exec chmod ug-s {} +
