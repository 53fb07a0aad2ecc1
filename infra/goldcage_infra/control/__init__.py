"""`goldcage control`: the reaper, the webhook sender and the figures that a fleet scales on."""
