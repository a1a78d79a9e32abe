format: 1
init: a
backbone: twin
image_size: 16
