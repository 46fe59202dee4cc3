"""Finding the logs under `source.path`, selecting their columns, and hashing their content."""
