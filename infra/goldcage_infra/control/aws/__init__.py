"""What control does for a fleet on AWS. All of it is off without `[aws] fleet`."""
