format: 1
method: rqmin
backbone: compact
steps: 3
batch_size: 12
image_size: 16
augment:
  crop_area: 0.3
  horizontal_flip: 0.5
  vertical_flip: 0.0
  quarter_turns: 0.0
  blur: 0.0
  blur_sigma: 2.0
  rotation: 0.0
  shear: 0.0
  zoom: 0.0
  shift: 0.0
  jitter: 0.8
  brightness: 0.4
  contrast: 0.4
  saturation: 0.2
  hue: 0.1
  grey: 0.1
  solarise: 0.0
  noise: 0.0
seed: 0
device: cpu
loss:
  penalty: logarithmic
  gamma:
  t: .inf
views: 4
projector:
- 8
- 4
fit: stretch
early_scale: 1.0
optimizer: muon
learning_rate: 0.06
weight_decay: 0.1
precision: float32
compile: false
alpha: white
max_megapixels: 150.0
