"""Read a finished run: its manifest, its tables and SQL over them, and the helpers that draw its figures."""
