format: 1
init: run
backbone: compact
image_size: 16
