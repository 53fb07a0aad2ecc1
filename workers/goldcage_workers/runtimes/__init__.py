"""The runtimes, a folder for each. `base` says what one must do."""
