"""PID settings from logs: fit a process model to each loop, and design on it."""
