# @package _global_
# The two products against the width of their clear factors, in products a second.
defaults: [/experiment/flash/_shared, _self_]
kind: exponents
settings: { factor_bits: { quick: 131072, paper: 1048576 } } # Of all of a batch's rows together.
rows:
  operation:
    O4 multiply: { operation: multiply }
    O5 matmul: { operation: matmul }
  exponent bits:
    "32": { bits: 32 }
    "64": { bits: 64 }
    "128": { bits: 128 }
    "256": { bits: 256 }
    "512": { bits: 512 }
    "1024": { bits: 1024 }
columns:
  one core: core_rate
  FPGA: flash_fpga_rate
  FPGA over one core: flash_fpga_rate / core_rate
published:
  columns: [FPGA over one core]
  O4 multiply/32: [7.7]
  O4 multiply/1024: [13.6]
plot: { lines: [one core, FPGA], unit: products a second, log: true }
notes:
  - ${shared.rates} They fall in step with the width, as under the binary method.
  - The paper's ratios are over ten cores of FATE, and are the two in its text. flash/operations has
    the rest of this figure.
left_out: { quick: "batches of more than 4,096 rows at 32 bits, and 128 at 1,024.", paper: null }
