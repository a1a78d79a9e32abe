format: 1
init: vit
backbone: dinov2
image_size: 32
