"""PID settings from logs: fit a process model to each loop, and design on it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"tuner": ["LoopTuner"]})
