"""The shared basis and prior, fitted to the tasks' quadratics. Private."""
