"""Newton steps from a quadratic critic, for fully observed plants under exploration noise."""
