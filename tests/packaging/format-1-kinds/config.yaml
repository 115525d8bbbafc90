# Generated languages.
run_dir: run
data:
  root: text
  train: [{for: [qaa, qab], files: {en: "train.{pair}.en", "{lang}": "train.{pair}.{lang}"}}]
  valid: [{files: {en: valid.en, qaa: valid.qaa, qab: valid.qab}}]
vocab: {size: 340}
model: {width: 16, feed_forward: 16, heads: 1, encoder_layers: 1, decoder_layers: 1, tie_output: true, bridge: {layers: 1, queries: 8}}
train: {steps: 150, batch_tokens: 150, learning_rate: 0.02, warmup_steps: 20, precision: fp32, log_every: 150}
tracking: {uri: "sqlite:///mlflow.db"}
