"""Lifelong learning for prediction and control: each new task starts ahead."""

import lazy_loader

from headstart.storage.migrations.pickles import answer_for_old_names as _answer_for_old_names
from headstart.storage.pickles import _new as _new

_answer_for_old_names()

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
