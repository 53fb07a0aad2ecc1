"""A worker as a member of an Auto Scaling group. All of it is off without `[aws] fleet`."""
