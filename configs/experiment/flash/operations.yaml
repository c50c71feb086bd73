# @package _global_
# The nine operations at 2048 bits, in operations a second.
defaults: [/experiment/flash/_shared, _self_]
kind: operations
settings: { values: { quick: 4096, paper: 16384 } }
rows:
  operation:
    O1 encrypt: { operation: encrypt }
    O2 decrypt: { operation: decrypt }
    O3 add: { operation: add }
    O4 multiply: { operation: multiply }
    O5 matmul: { operation: matmul }
    O6 histogram: { operation: histogram }
    O7 sign: { operation: sign }
    O8 blind: { operation: blind }
    O9 unblind: { operation: unblind }
columns:
  one core: core_rate
  FPGA: flash_fpga_rate
  28 nm: flash_28nm_rate
  12 nm: flash_12nm_rate
  FPGA over one core: flash_fpga_rate / core_rate
published: { columns: [FPGA], O1 encrypt: [6033], O2 decrypt: [19373] }
plot: { bars: [one core, FPGA, 28 nm, 12 nm], unit: operations a second, log: true }
notes:
  - ${shared.rates}
  - Products have 32-bit factors. The paper's bars are not shown. Its text has the FPGA at 7.7
    to 14.0 times ten cores.
left_out: { quick: "batches of more than 4,096 values.", paper: null }
