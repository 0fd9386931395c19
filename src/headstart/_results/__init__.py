"""The typed records that workflows hand to reports."""
