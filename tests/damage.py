"""For tests that run every scheme many times: cheap settings, and damage on the wire."""

from flwr.app import Array

from support import Federation

SMALL_FLHHE = {"workers": 1, "small_ring": 1024}
_SETTINGS = {
    "batchcrypt": {"key_bits": 256},
    "paillier": {"key_bits": 256},
    "falkor": {"servers": 2},
    "flhhe": SMALL_FLHHE,
}


def cheap_federation(name, clients=4, **policy):
    spec = {"name": name} | _SETTINGS.get(name, {})
    return Federation(clients, spec, accept=name, insecure=True, **policy)


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8 % len(data)] ^= 1 << bit % 8
    return bytes(changed)


def flip_on_the_wire(message, part, bit):
    """Flip a bit in one of the packet's parts or in its checksum. Both numbers wrap around."""
    (record,) = message.content.array_records.values()
    names = sorted(name for name, array in record.items() if array.data)
    part %= len(names) + 1
    name = names[part % len(names)]
    stype, data = record[name].stype, record[name].data
    if part == len(names):
        # The checksum is the last 16 characters, and must stay text.
        stype = stype[:-16] + flipped(stype[-16:].encode(), bit - (bit % 8 == 7)).decode()
    else:
        data = flipped(data, bit)
    record[name] = Array(record[name].dtype, record[name].shape, stype, data)
