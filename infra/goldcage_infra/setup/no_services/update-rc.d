#!/bin/sh
# Stands in for Debian's own while we install a package, and registers a new service as disabled.
for word do
    shift
    [ "$word" = defaults ] && word=defaults-disabled
    set -- "$@" "$word"
done
exec /usr/sbin/update-rc.d "$@"
