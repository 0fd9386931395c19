"""Tasks that move in time: state-space experts, trees on the recent past, and their blend."""
