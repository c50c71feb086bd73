# The BatchCrypt paper's five AWS regions, with the server in Oregon. Latencies are assumptions.
prices: the BatchCrypt paper's on AWS, 2020, with its $8.758 an hour spread over its ten machines
server: { up_mbit: 9841, down_mbit: 9841, usd_per_hour: 0.8758, usd_per_gb: 0.042 }
sites:
  - { name: Oregon, clients: 1, up_mbit: 9841, down_mbit: 9841, latency_ms: 0.5, usd_per_hour: 0.8758, usd_per_gb: 0.042 }
  - { name: Tokyo, clients: 2, up_mbit: 116, down_mbit: 122, latency_ms: 50, usd_per_hour: 0.8758, usd_per_gb: 0.050 }
  - { name: N. Virginia, clients: 2, up_mbit: 165, down_mbit: 151, latency_ms: 35, usd_per_hour: 0.8758, usd_per_gb: 0.042 }
  - { name: London, clients: 2, up_mbit: 97, down_mbit: 84, latency_ms: 65, usd_per_hour: 0.8758, usd_per_gb: 0.048 }
  - { name: Hong Kong, clients: 2, up_mbit: 81, down_mbit: 84, latency_ms: 75, usd_per_hour: 0.8758, usd_per_gb: 0.055 }
