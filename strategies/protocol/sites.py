"""Sites' long-term keys. They only sign each attempt's fresh keys, and never encrypt."""

import json
import os
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ...crypto.common import KEY_BYTES, ConfigError, MessageError, new_key
from ..common import digest, to_bytes
from .session_config import SessionConfig

File: TypeAlias = str | os.PathLike[str]
# A file, or its lines.
PeerList: TypeAlias = File | Iterable[str]
_FORMAT = "blindsum-site-key/1"
_PREFIX = "blindsum1:"
_WORD = r"\w[\w.-]{0,63}"
_LINE = re.compile(rf"({_WORD})\s+({_WORD})\s+{_PREFIX}([0-9a-f]{{64}})")
_MOST_FILE_BYTES = 1 << 24
PROOF_BYTES = KEY_BYTES + 64  # A site's public key, and its signature.


class Site(NamedTuple):
    name: str
    role: str


class Attempt(NamedTuple):
    """What a site signs its fresh key for, where there is no `SessionConfig`."""

    run: str
    attempt: int = 0


def _statement(session: SessionConfig | Attempt, role: str, fresh: bytes) -> bytes:
    # The terms need no signature: every agreed key depends on them.
    return to_bytes({"blindsum greeting 1": [session.run, session.attempt, role, fresh]})


def _read(path: File, what: str, private: bool = False) -> str:
    try:
        file = Path(path).expanduser()
        status = file.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MOST_FILE_BYTES:
            raise ConfigError(f"{path} is not a {what}")
        if private and status.st_mode & 0o077:
            raise ConfigError(f"others have access to the {what} {path}. Run chmod 600 on it")
        return file.read_bytes().decode("utf-8-sig", "replace")
    except OSError as error:
        raise ConfigError(f"cannot read the {what} {path}: {error.strerror}") from None


@dataclass(frozen=True)
class SiteKey:
    """An Ed25519 key pair."""

    site: Site
    secret: bytes = field(default_factory=new_key, repr=False)

    def __post_init__(self) -> None:
        for word in self.site:
            if not re.fullmatch(_WORD, word):
                raise ConfigError(
                    "a site's name and role take 1 to 64 letters, digits, '.', '-' and '_', "
                    f"not {word!r}"
                )

    @property
    def public(self) -> bytes:
        return Ed25519PrivateKey.from_private_bytes(self.secret).public_key().public_bytes_raw()

    @property
    def line(self) -> str:
        """What the other sites pin."""
        return f"{self.site.name} {self.site.role} {_PREFIX}{self.public.hex()}"

    def vouch(self, session: SessionConfig | Attempt, role: str, fresh: bytes) -> bytes:
        """Proof that the public key `fresh` is this site's, for this attempt and role alone."""
        key = Ed25519PrivateKey.from_private_bytes(self.secret)
        return self.public + key.sign(_statement(session, role, fresh))

    def save(self, path: File) -> None:
        file = Path(path).expanduser()
        record = {"format": _FORMAT, **self.site._asdict(), "secret": self.secret.hex()}
        try:
            handle = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            raise ConfigError(f"{path} exists, and a key is never overwritten") from None
        try:
            with os.fdopen(handle, "wb") as stream:
                stream.write(json.dumps(record).encode() + b"\n")
                stream.flush()
                os.fsync(handle)
        except OSError:
            file.unlink()
            raise

    @classmethod
    def load(cls, path: File) -> "SiteKey":
        text = _read(path, "key file", private=True)
        try:
            record = json.loads(text)
        except (ValueError, RecursionError):
            record = None
        match record:
            case {"format": str(version)} if version != _FORMAT:
                raise ConfigError(f"the key file {path} is not in the format {_FORMAT}")
            case {"format": _, "name": str(name), "role": str(role), "secret": str(secret)}:
                if re.fullmatch("[0-9a-f]{64}", secret):
                    return cls(Site(name, role), bytes.fromhex(secret))
        raise ConfigError(f"{path} is damaged or no key file. `blindsum keys new` makes one")


def new_site_key(path: File, site: str, role: str = "client") -> str:
    """Write a new key file that only its owner can read. Returns its line for the list of peers."""
    key = SiteKey(Site(site, role))
    key.save(path)
    return key.line


@dataclass(frozen=True)
class Peers:
    """The sites of a consortium, by public key. A site that is changing its key has two."""

    sites: Mapping[bytes, Site]

    @classmethod
    def load(cls, source: PeerList) -> "Peers":
        where, lines = "peers", source
        if isinstance(lines, str | os.PathLike):
            where, lines = str(lines), _read(lines, "list of peers").splitlines()
        sites: dict[bytes, Site] = {}
        roles: dict[str, str] = {}
        for number, line in enumerate(lines, 1):
            if not (text := str(line).partition("#")[0].strip()):
                continue
            # The line is not quoted, since a key file may have been given by mistake.
            if not (found := _LINE.fullmatch(text)):
                raise ConfigError(f"line {number} of {where} is not 'SITE ROLE {_PREFIX}KEY'")
            site, key = Site(found[1], found[2]), bytes.fromhex(found[3])
            if sites.setdefault(key, site) != site or roles.setdefault(*site) != site.role:
                raise ConfigError(
                    f"line {number} of {where} gives a site or a key a second place. A server or "
                    "a dealer must be a site of its own"
                )
        if not sites:
            raise ConfigError(f"{where} lists no site")
        return cls(sites)

    def identify(
        self, session: SessionConfig | Attempt, role: str, fresh: bytes, proof: object
    ) -> str:
        """The name of the site that vouches for this fresh key."""
        if not isinstance(proof, bytes) or not (site := self.sites.get(proof[:KEY_BYTES])):
            raise MessageError(f"foreign key: a {role} is not among the pinned sites")
        if site.role != role:
            raise MessageError(f"foreign key: {site.name} is pinned as {site.role}, not as {role}")
        try:
            public = Ed25519PublicKey.from_public_bytes(proof[:KEY_BYTES])
            public.verify(proof[KEY_BYTES:], _statement(session, role, fresh))
        except InvalidSignature:
            raise MessageError(f"swapped key: {site.name} did not sign it for this run") from None
        return site.name

    def check_helpers(self, name: str, helpers: Sequence[str]) -> None:
        """With fewer helpers than were pinned, a smaller coalition would open the updates."""
        sites = set(self.sites.values())
        for role in sorted(set(helpers)):
            pinned = sum(site.role == role for site in sites)
            if pinned != helpers.count(role):
                raise ConfigError(
                    f"{name} would run with {helpers.count(role)} site(s) in the role {role!r}, "
                    f"and {pinned} are pinned"
                )

    def ranks(
        self, session: SessionConfig, keys: Mapping[int, bytes], proofs: Mapping[int, bytes]
    ) -> dict[int, int]:
        """Each client's place among the pinned ones, in an order that only their names decide.

        Raises unless every party is a pinned site in its pinned role, and none sits twice.
        """
        seated: dict[str, int] = {}
        for party, key in keys.items():
            name = self.identify(session, session.roles[party], key, proofs.get(party))
            if seated.setdefault(name, party) != party:
                raise MessageError(f"duplicate key: {name} has two seats, and a site may have one")
        names = sorted({site.name for site in self.sites.values() if site.role == "client"})
        salt = digest(names)
        order = sorted(names, key=lambda name: digest(salt, name))
        return {seated[name]: rank for rank, name in enumerate(order) if name in seated}
