"""`POST /run_code`, the route of SandboxFusion that verl calls for its rewards."""
