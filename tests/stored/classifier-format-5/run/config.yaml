format: 1
init: tiny
backbone: ijepa
image_size: 16
