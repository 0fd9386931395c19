"""Safe lifelong policy search (Bou Ammar, Tutunov and Eaton, ICML 2015), corrected."""
