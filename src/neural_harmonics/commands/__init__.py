"""One module a command: the public function, which wires the layers below together.

Its signature and docstring also give the command's flags and help, by way of `cli.signatures`.
"""
