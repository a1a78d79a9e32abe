format: 1
init: tiny
backbone: dinov2
image_size: 32
