from dataclasses import dataclass
from fractions import Fraction
from hashlib import shake_256

import numpy as np
from blindsum.strategies import scheme as api

SCALE = 2**24


def mask(seat, peer, turn, count):
    stream = shake_256(seat.agree(peer, b"mask") + turn.nonce())
    return np.frombuffer(stream.digest(8 * count), "<i8")


class Client(api.Client):
    def steps(self):
        return [self.upload]

    def upload(self, update, request):
        row = np.array([1, *update.extras], float)
        row = np.append(row, update.values) * update.weight * SCALE
        if update.weight < 1 or np.abs(row).max() * self.terms.clients >= 2**62:
            raise api.InputError("the weight is under 1, or the weighted update would overflow")
        pad = mask(self.seat, self.terms.clients, self.turn, len(row))
        return {"masked": (np.rint(row).astype("<i8") + pad).tobytes()}


class Aggregator(api.Aggregator):
    def collect(self, round_):
        layout, total = round_.terms.layout, np.zeros(1, "<i8")

        def absorb(slot, reply):
            nonlocal total
            if len(api.take(reply, "masked", bytes)) != 8 * (1 + round_.extras + layout.count):
                raise api.MessageError("short or oversized upload")
            total = total + np.frombuffer(reply["masked"], "<i8")

        round_.ask({}, absorb, upload=True)
        helper = round_.terms.clients
        reply = round_.consult({helper: {"slots": round_.slots, "count": len(total)}})[helper]
        sums = total - api.take(reply, "masks", np.ndarray)
        extras, values = np.split(sums[1:] / sums[0], [round_.extras])
        return api.Mean(values.astype(layout.dtype), [Fraction(x) for x in extras])


@dataclass(frozen=True)
class Unmasker(api.Scheme):
    """Each client shares a mask with a helper, who gives the server only the masks' sum."""

    name, exact, client = "unmasker", True, Client

    def threat_model(self):
        return api.ThreatModel(
            server_sees="the sum",
            keys="each client shares one with the helper",
            model="the server and the clients",
            collusion="the server with the helper opens every update",
            leaks=("who took part, and the total sample count",),
            assumption="SHAKE256 is a pseudorandom function",
        )

    def error_bound(self, terms):
        return api.ErrorBound(relative=1 / SCALE, absolute=1 / SCALE)

    def aggregator(self, terms, public):
        return Aggregator()

    def helpers(self):
        return ["unmasker"]

    def serve(self, seat, turn, request):
        slots = set(api.take(request, "slots", list))
        if len(slots) < seat.terms.min_clients or seat.notes:
            raise api.MessageError("too few clients, or a second set in one round")
        seat.notes["opened"] = True
        return {"masks": sum(mask(seat, slot, turn, request["count"]) for slot in slots)}
