format: 1
init: tests/stored/encoder-format-2/run
backbone: ijepa
image_size: 16
