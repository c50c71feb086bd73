"""`blindsum keys`: a site's long-term key, and the list of sites that a consortium pins."""

import hashlib
from collections.abc import Sequence

from ...crypto.common import ConfigError
from ...strategies.common import unknown
from ...strategies.protocol import Peers, Site, SiteKey, new_site_key
from ..common import output, verbatim


def _site(options: Sequence[str]) -> Site:
    given = {"site": "", "role": "client"}
    for option in options:
        name, _, value = option.partition("=")
        if name not in given:
            raise unknown("setting", name, given)
        given[name] = value
    if not given["site"]:
        raise ConfigError("A key needs its site's name: blindsum keys new FILE site=NAME")
    return Site(given["site"], given["role"])


def _pins(peers: Peers) -> list[tuple[str, ...]]:
    return sorted((*site, key.hex()) for key, site in peers.sites.items())


def fingerprint(peers: Peers) -> str:
    return hashlib.sha256("\n".join(map(" ".join, _pins(peers))).encode()).hexdigest()


def main(arguments: Sequence[str]) -> int:
    match arguments:
        case ["new", path, *options]:
            verbatim(f"{new_site_key(path, *_site(options))}\n")
        case ["show", path]:
            verbatim(f"{SiteKey.load(path).line}\n")
        case ["check", path]:
            for name, role, public in _pins(peers := Peers.load(path)):
                output(f"{name} {role} {public[:16]}")
            output(f"Fingerprint: {fingerprint(peers)}")
        case _:
            raise ConfigError(
                "Use one of: blindsum keys new FILE site=NAME [role=ROLE], blindsum keys show "
                "FILE, blindsum keys check PEERS."
            )
    return 0
