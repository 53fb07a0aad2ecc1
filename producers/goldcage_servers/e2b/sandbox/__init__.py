"""The routes that take one sandbox's token: its processes, files and code interpreter."""
