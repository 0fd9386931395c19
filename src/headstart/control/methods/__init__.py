"""Ways to improve policies, and to transfer between tasks."""
