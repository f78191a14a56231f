"""Where the work runs: the device and its precision, its memory, the processes of a run, and their seeds."""
