# @package _global_
# Paillier on 900,000 values at three key sizes.
kind: round
settings:
  { clients: 3, values: 900000, scheme: paillier, scheme.batched: false, sample: { quick: 8192, paper: null } }
rows:
  key:
    "1024": { scheme.key_bits: 1024, sample: null }
    "2048": { scheme.key_bits: 2048 }
    "3072": { scheme.key_bits: 3072 }
columns: { plaintext: plain_bytes, ciphertext: upload_bytes, encrypt: encrypt, decrypt: decrypt }
published:
  columns: [plaintext, ciphertext, encrypt, decrypt]
  "1024": [6.87 MiB, 287.64 MiB, 216.87, 68.63]
  "2048": [6.87 MiB, 527.17 MiB, 1152.98, 357.17]
  "3072": [6.87 MiB, 754.62 MiB, 3111.14, 993.80]
notes: [Our times are on one core. The paper had 16 vCPUs.]
left_out: { quick: the whole vector at the two longer keys., paper: null }
