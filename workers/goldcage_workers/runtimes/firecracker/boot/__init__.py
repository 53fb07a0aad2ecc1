"""What runs inside a VM before the agent does. The host only packs these files."""
