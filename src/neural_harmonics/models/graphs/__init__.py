"""A network as a graph of operations, which OpenVINO runs on a CPU without torch."""
