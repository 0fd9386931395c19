"""Safe lifelong policy search for fleets of similar plants."""
