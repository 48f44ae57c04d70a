"""A workspace's own files: making them, and finding its models and other plug-ins."""
