"""What the commands print: jobs, sessions, policies, reports and progress."""
