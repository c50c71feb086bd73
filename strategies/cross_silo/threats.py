"""Who can learn what in each application. Every party is taken to follow the protocol."""

from dataclasses import replace

from ..interface import ThreatModel

SECURE_BITS = 2048
_SERVER = "sealed messages"
_HONEST = "parties and a server that follow the protocol"
_TRAFFIC = "the server sees who writes to whom, and how much"
_IDS = "both parties learn the common ids, and how many distinct ids the other has"
_ERRORS = "the server sees why a party stops, which may give counts of rows and columns"
_PAILLIER = "decisional composite residuosity"
_RSA = "one-more RSA with random oracles"
_SHORT = "short exponents in the noise"

_ENCRYPTED = {
    "psi": ThreatModel(
        _SERVER,
        "the host has the RSA key",
        "there is none",
        "the server adds nothing to what either party knows",
        (_IDS, "a party can test a guess by entering it as one of its own ids", _TRAFFIC),
        f"{_RSA}; {_HONEST}",
    ),
    "vertical_logreg": ThreatModel(
        _SERVER,
        "the arbiter has the Paillier key, and the host the RSA key",
        "each party has the weights of its own columns",
        "the arbiter with one party opens the other's logits, and with the host the labels",
        (
            _IDS,
            "each party learns its own gradient for each batch",
            "the host's first gradient is one exact equation in the batch's labels for each of its "
            "columns, so it gives the label of a row that alone has a category",
            "the guest learns each batch's loss, the host's number of columns, and the host's part "
            "of the logit of each row that is scored or predicted",
            "the arbiter learns each party's number of columns",
            _ERRORS,
            _TRAFFIC,
        ),
        f"{_PAILLIER}; {_SHORT}; {_RSA}; {_HONEST}",
    ),
    "secureboost": ThreatModel(
        _SERVER,
        "the guest has the Paillier key, and the host the RSA key",
        "the guest has the trees' shapes and leaves, and each party its own thresholds",
        "the server adds nothing to what either party knows",
        (
            _IDS,
            "the host learns which rows share a node, and such rows tend to share a label",
            "the host learns which of its splits a row reaches when it is scored or predicted",
            "the guest learns the gradient sums in the host's bins, which can identify the rows of "
            "a small bin, the host's number of columns, and each row's side at the host's splits",
            _ERRORS,
            _TRAFFIC,
        ),
        f"{_PAILLIER}; {_RSA}; {_HONEST}",
    ),
    "horizontal_logreg": ThreatModel(
        _SERVER,
        "the arbiter has the Paillier key",
        "every client",
        "the arbiter with the first client opens each client's gradient",
        (
            "the first client learns the totals over the others: rows, loss, gradient and Hessian",
            "those totals hold each category's mean row and label, hence the whole row of anyone "
            "who alone has a category",
            "every client learns the columns' means, deviations and categories",
            _TRAFFIC,
        ),
        f"{_PAILLIER}; {_SHORT}; {_HONEST}",
    ),
}
_EXPOSED = {
    "psi": "the guest sees all the host's ids",
    "vertical_logreg": "the guest sees the host's ids and logits, and the host the labels",
    "secureboost": "the guest sees the host's ids, and the host the labels",
    "horizontal_logreg": "the first client sees each client's gradient and Hessian",
}


def threat_model(application: str, key_bits: int | None = SECURE_BITS) -> ThreatModel:
    """With no `key_bits`, that of the clear counterpart."""
    threats = _ENCRYPTED[application]
    if key_bits is None:
        exposed = _EXPOSED[application]
        return replace(
            threats,
            keys="only those that seal messages",
            collusion="none is needed",
            leaks=(exposed, _TRAFFIC),
            assumption=_HONEST,
            breaks={4: exposed},
            baseline=True,
        )
    if key_bits < SECURE_BITS:
        return replace(threats, breaks={9: f"a {key_bits}-bit modulus, below {SECURE_BITS}"})
    return threats
