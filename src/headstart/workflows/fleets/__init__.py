"""Train and tune a fleet's controllers."""
