# @package _global_
# What the FLASH paper's experiments have in common.
shared:
  cards:
    one core: {}
    FPGA: { accelerator: flash_fpga }
    28 nm: { accelerator: flash_28nm }
    12 nm: { accelerator: flash_12nm }
  rates: The cards' rates, other than for encryption and decryption, are our estimates.
