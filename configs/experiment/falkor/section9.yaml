# @package _global_
# Logistic regression by six Newton steps on secret shares.
kind: training
settings:
  task: logreg
  rounds: 6
  dropout: 0.1
  network: lan
  clients: { quick: 100, paper: 1000 }
  task.rows: { quick: 5000000, paper: 50000000 }
rows: { scheme: { plain: { scheme: plain }, falkor: { scheme: falkor } } }
transposed: true
columns:
  clients: clients
  client's step: train
  client's masks: encrypt
  upload: upload_bytes
  funnel and coordinator: aggregate
  slowest server: helpers
  servers' traffic a round: helper_bytes
  six rounds on a LAN: total_time
  accuracy: accuracy
  error of the weights: weight_error
published:
  columns:
    - clients
    - client's step
    - upload
    - funnel and coordinator
    - slowest server
    - servers' traffic a round
    - six rounds on a LAN
  falkor: [1000, 4, 82 kB, about 1 s, 4, 1 MB in all, under 60 s]
notes: ["Each client has 50,000 rows of 100 features, as in the paper, whose 4 s include the masks."]
left_out: { quick: "900 of the 1,000 clients.", paper: null }
