format: 1
init: model
backbone: dinov2
image_size: 16
