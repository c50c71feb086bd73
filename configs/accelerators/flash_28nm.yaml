# The FLASH paper's estimate for a 28 nm ASIC: 800 engines at 800 MHz.
like: flash_fpga
speed: 7.11
