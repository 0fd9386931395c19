"""The published lifelong learners, as parts to combine: the EWA-LL family and ELLA."""
