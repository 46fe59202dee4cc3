"""The storage layer: files on a disk or S3, cached stages, leases, progress, and the engine interface."""
