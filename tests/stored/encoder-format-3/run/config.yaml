format: 1
init: tiny-dino
backbone: dinov2
image_size: 16
