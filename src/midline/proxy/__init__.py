"""Running a pipeline under another client: in its process, or as a gateway."""
