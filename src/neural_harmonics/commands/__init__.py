"""One module a command: the public function, which wires the layers below together."""
