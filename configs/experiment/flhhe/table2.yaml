# @package _global_
# The keys' sizes.
kind: keys
rows: { scheme: { flhhe: { clients: 3 } } }
transposed: true
columns:
  public: public_bytes
  relinearisation: relinearisation_bytes
  rotation: rotation_bytes
  secret: secret_bytes
  symmetric: symmetric_bytes
  encrypted symmetric: encrypted_bytes
published:
  columns: [public, relinearisation, rotation, secret, symmetric, encrypted symmetric]
  flhhe: [29.4 MB, 352.3 MB, 11.27 GB, 14.7 MB, 512, 738.5 MB]
notes: [Our dealer encrypts under the secret key and so makes no public one.]
