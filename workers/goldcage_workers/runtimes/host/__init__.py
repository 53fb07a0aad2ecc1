"""What every runtime needs of the host: cgroups, the watchdog and disks."""
