# DistilBERT with LoRA, on the sentiment of tweets or on your own texts.
defaults: [own]
_target_: fine_tune.build
model: distilbert/distilbert-base-uncased
lora: # The arguments of PEFT's LoraConfig.
  r: 8
  lora_alpha: 32
  target_modules: [q_lin, v_lin]
  layers_to_transform: [3, 4, 5] # The backward pass then stops halfway.
path: null # A CSV file with the columns text and label.
rows: 2880
test_rows: 1500
tokens: 24
optimizer: adamw
lr: 1.0e-3
weight_decay: 0.01
batch_size: 16
steps: 10
