# A 40 Mbit/s WAN for each client, and 1 Gbit/s at the server. The 50 ms of latency is an assumption.
prices: the BatchCrypt paper's mean machine rate and its Oregon egress on AWS, 2020
server: { up_mbit: 1000, down_mbit: 1000, usd_per_hour: 0.8758, usd_per_gb: 0.042 }
sites:
  - { name: site, up_mbit: 40, down_mbit: 40, latency_ms: 50, usd_per_hour: 0.8758, usd_per_gb: 0.042 }
