# Generated languages, from data_tools/generated.py.
run_dir: run
data:
  train: [{files: {en: train.en, qaa: train.qaa}}]
  valid: [{files: {en: valid.en, qaa: valid.qaa}}]
vocab: {size: 400}
tasks: {denoise_hub: false}
loss: {alignment: 0}
model: {width: 16, feed_forward: 16, heads: 1, encoder_layers: 1, decoder_layers: 1, tie_output: true, dropout: 0, bridge: {layers: 1, queries: 8}}
train: {steps: 300, batch_tokens: 200, learning_rate: 0.02, warmup_steps: 50, precision: fp32}
