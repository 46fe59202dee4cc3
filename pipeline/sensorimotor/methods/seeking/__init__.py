"""The `seek` method, which combines both papers: discovery detects objects, and a PGA plans a path to one."""
