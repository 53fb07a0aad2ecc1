"""EROFS, the read-only file system in one file that gVisor reads by itself."""
