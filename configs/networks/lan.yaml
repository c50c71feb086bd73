# One data centre: 10 Gbit/s and 0.2 ms, with free traffic.
prices: a machine at the mean rate of the BatchCrypt paper's cluster on AWS, 2020
server: { up_mbit: 10000, down_mbit: 10000, usd_per_hour: 0.8758, usd_per_gb: 0 }
sites:
  - { name: rack, up_mbit: 10000, down_mbit: 10000, latency_ms: 0.2, usd_per_hour: 0.8758, usd_per_gb: 0 }
