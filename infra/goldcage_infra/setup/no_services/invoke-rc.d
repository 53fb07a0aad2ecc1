#!/bin/sh
# Stands in for Debian's own while we install a package, so that no service starts or stops.
exit 0
