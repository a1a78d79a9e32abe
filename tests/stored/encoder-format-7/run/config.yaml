format: 1
init: run
backbone: ijepa
image_size: 16
