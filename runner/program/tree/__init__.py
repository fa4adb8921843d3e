"""Records what every Python process of a process tree does, however the process was started.

`observer` runs in the worker. `process_start` runs in each Python process that the worker starts.
"""
