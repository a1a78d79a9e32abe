"""Random views of a batch, made on the device with parameters drawn per image."""
