# @package _global_
# What a wide-area network makes of a cipher's larger messages.
defaults: [/experiment/flashe/_shared, _self_]
kind: round
settings:
  { clients: 10, values: 40000000, timeline: true, sample: { quick: 65536, paper: 1048576 }, clear_sample: 1048576 }
rows:
  values:
    65,536: { values: 65536 }
    40M: {}
  scheme:
    quantized: { scheme: quantized, sample: null }
    flashe: { scheme: flashe, sample: null }
    paillier: { scheme: paillier, scheme.params: paper }
  network: { lan: { network: lan }, five_regions: { network: five_regions }, wan40: { network: wan40 } }
columns:
  upload: upload_bytes
  over quantized: upload_bytes / upload_bytes@quantized
  transfers: transfer
  over lan: transfer / transfer@lan
published: { columns: [over quantized], 40M/paillier/wan40: [2.4] }
plot: { bars: [transfers], unit: seconds a round, log: true }
notes:
  - The paper's figure is the bandwidth between five EC2 regions, which only those machines can measure.
    Its text gives a slowest link of 40 Mbit/s, which is wan40, and LANs 120 times as fast as WANs.
  - This is the example that it draws from the figure. There 40M values of 16 bits take 45 s a round
    longer under Paillier. Ours take 20 bits in the clear, with the room for their sum.
left_out: the round on all 40M values.
