# @package _global_
# A client's traffic in a round.
defaults: [/experiment/flhhe/_shared, _self_]
kind: training
settings: ${shared.settings}
rows: { scheme: "${shared.both_outputs}" }
columns: { upload: upload_bytes, download: download_bytes, total: client_bytes }
published:
  columns: [upload, download, total]
  plain: [0.563 MB, 0.564 MB, 1.127 MB]
  ckks: [16.8 MB, 16.8 MB, 33.6 MB]
  flhhe-ckks: [1.048 MB, 16.8 MB, 17.848 MB]
notes: ["${shared.outputs}"]
