format: 1
init: compact
backbone: compact
image_size: 16
