from .suite import check_scheme
from .tap import Exchange, Tap
from .traffic import fields

__all__ = ["Exchange", "Tap", "check_scheme", "fields"]
