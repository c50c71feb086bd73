# The FLASH paper's 50 Mbit/s between parties in one room. The 0.2 ms of latency is an assumption.
prices: the BatchCrypt paper's mean machine rate and its Oregon egress on AWS, 2020
server: { up_mbit: 1000, down_mbit: 1000, usd_per_hour: 0.8758, usd_per_gb: 0.042 }
sites:
  - { name: site, up_mbit: 50, down_mbit: 50, latency_ms: 0.2, usd_per_hour: 0.8758, usd_per_gb: 0.042 }
