#!/bin/sh
# The last step of building the base image. It runs inside the image.
set -eu

useradd --uid 1000 --user-group --no-create-home --no-log-init \
    --home-dir /home/sandbox --shell /bin/bash sandbox
install -d -o sandbox -g sandbox /home/sandbox /work

# Nobody is there to answer a package's questions.
echo 'debconf debconf/frontend select Noninteractive' | debconf-set-selections
rm -f /var/cache/debconf/*-old /var/lib/dpkg/*-old

# These go only now, and their folders stay, because packages' scripts count on finding both.
mkdir -p /usr/share/info /usr/share/locale
for section in 1 2 3 4 5 6 7 8; do mkdir -p "/usr/share/man/man$section"; done
find /usr/share/man /usr/share/info ! -type d -delete
find /usr/share/doc ! -type d ! -xtype d ! -name copyright -delete
find /usr/share/locale -name '*.mo' -delete

# Bytecode is checked against its source's time and size, so that an edit takes effect.
python3 -m compileall -q -j 0 --invalidation-mode timestamp /usr/lib/python3*/ ||
    echo 'Some files are not Python that compiles, such as templates. They are left as they are.'

find / -xdev -type f -perm /6000 -exec chmod ug-s {} +
