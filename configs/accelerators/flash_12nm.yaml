# The FLASH paper's estimate for a 12 nm ASIC: 1,900 engines at 1,120 MHz.
like: flash_fpga
speed: 23.64
