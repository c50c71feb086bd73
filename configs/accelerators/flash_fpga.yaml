# The FLASH paper's VU13P card. It gives two rates, and the others are estimated from them.
key_bits: 2048
exponent_bits: 32
rates:
  encrypt: 6033
  decrypt: 19373
  # By the binary method an encryption is 1.5 * 2048 products modulo n**2, so the card does
  # 18.5 million of those a second. A product costs the square of its width.
  add: 1.85e+7
  histogram: 1.85e+7
  multiply: 3.86e+5 # 48 products.
  matmul: 3.78e+5 # 49 products.
  sign: 9.65e+4 # 3,072 products of a quarter of the width.
  blind: 4.12e+6 # 18 products of half the width. Unblinding needs an inverse, and stays on the host.
