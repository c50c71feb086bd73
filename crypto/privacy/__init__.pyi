from .mechanism import SkellamMechanism, skellam_rdp
from .rotation import Rotation
from .sampler import skellam

__all__ = ["Rotation", "SkellamMechanism", "skellam", "skellam_rdp"]
