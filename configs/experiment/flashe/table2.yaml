# @package _global_
# Ciphertext sizes and times for vectors of several lengths.
kind: round
settings: { clients: 10 }
rows:
  values:
    "256": { values: 256 }
    "16384": { values: 16384 }
    "65536": { values: 65536 }
    "262144": { values: 262144 }
  scheme:
    paillier unbatched:
      { scheme: paillier, scheme.params: paper, scheme.batched: false, sample: { quick: 16384, paper: null } }
    paillier: { scheme: paillier, scheme.params: paper, repeats: 3 }
    bfv unbatched: { scheme: bfv, scheme.params: paper, scheme.batched: false, sample: 16384 }
    bfv: { scheme: bfv, scheme.params: paper, repeats: 3 }
    ckks unbatched: { scheme: ckks, scheme.params: paper, scheme.batched: false, sample: { quick: 256, paper: 1024 } }
    ckks: { scheme: ckks, scheme.params: paper, repeats: 3 }
    flashe: { scheme: flashe, scheme.precompute: false, repeats: 9 }
columns: { upload: upload_bytes, encrypt: encrypt, decrypt: decrypt, add ten: aggregate }
published:
  columns: [upload, encrypt, decrypt, add ten]
  16384/paillier unbatched: [8.00 MiB, 20.02, 11.52, 5.41]
  16384/paillier: [96.51 KiB, 0.46, 0.37, 0.06]
  16384/bfv unbatched: [513.09 MiB, 30.18, 29.23, 6.50]
  16384/bfv: [1.00 MiB, 1.15, 1.14, 0.01]
  16384/ckks unbatched: [6.60 GiB, 66.74, 45.93, 187.28]
  16384/ckks: [1.65 MiB, 0.02, 0.01, 0.05]
  16384/flashe: [40.02 KiB, 0.17, 0.18, 0.01]
  65536/paillier unbatched: [32.00 MiB, 79.48, 45.78, 21.66]
  65536/paillier: [386.02 KiB, 1.17, 0.78, 0.25]
  65536/bfv unbatched: [2.00 GiB, 122.67, 114.54, no memory]
  65536/bfv: [4.00 MiB, 1.14, 1.15, 0.04]
  65536/ckks unbatched: [no memory, null, null, null]
  65536/ckks: [6.60 MiB, 0.07, 0.05, 0.20]
  65536/flashe: [160.02 KiB, 0.18, 0.18, 0.02]
  262144/paillier unbatched: [128.00 MiB, 317.62, 182.58, 86.58]
  262144/paillier: [1.51 MiB, 4.02, 2.44, 1.01]
  262144/bfv unbatched: [8.02 GiB, 479.22, 450.18, no memory]
  262144/bfv: [16.00 MiB, 1.66, 1.68, 0.18]
  262144/ckks unbatched: [no memory, null, null, null]
  262144/ckks: [26.40 MiB, 0.29, 0.20, 0.87]
  262144/flashe: [640.02 KiB, 0.20, 0.20, 0.11]
notes:
  - Ours are whole messages, and times on one core that include the codec. The paper had 16 vCPUs.
  - The paper has no vector of 256 values. Under unbatched CKKS, its shortest is a message of 7 GB.
left_out:
  quick: unbatched Paillier beyond 16,384 values, and messages of over 1 GB.
  paper: messages of over 1 GB.
