"""One module for each file format. Each declares a `FileFormat`, which `discovery/file_search.py` lists."""
