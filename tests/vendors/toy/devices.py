import os

from gpuyard.vendors.toy.archs import parse

from gpuyard.testing.runner.devices import Device, NoDevice


def devices():
    if "TOY_GPU" not in os.environ:
        raise NoDevice("TOY_GPU is not set")
    return [Device("Toy", *parse(os.environ["TOY_GPU"]), "1", {"TOY_SELECTED": "0"})]
