# @package _global_
# The keys' sizes.
defaults: [/experiment/flhhe/_shared, _self_]
kind: keys
settings: { clients: 3 }
rows: { scheme: { flhhe: { scheme.output: bfv }, flhhe-ckks: { scheme.output: ckks } } }
transposed: true
columns:
  public: public_bytes
  relinearisation: relinearisation_bytes
  rotation: rotation_bytes
  to and from the sparse secret: switching_bytes
  the above in all: evaluation_bytes
  secret: secret_bytes
  symmetric: symmetric_bytes
  encrypted symmetric: encrypted_bytes
published:
  columns:
    [public, relinearisation, rotation, the above in all, secret, symmetric, encrypted symmetric]
  flhhe-ckks: [29.4 MB, 352.3 MB, 11.27 GB, 11.65 GB, 14.7 MB, 512, 738.5 MB]
notes:
  - ${shared.outputs}
  - Our dealer encrypts under the secret key and so makes no public one. Our sizes are those on the
    wire, where a seed stands for half of each key. The paper's total is the sum of its three.
