from collections.abc import Sequence

from gpuyard.vendors.toy.archs import ToyArch

from gpuyard.audit.verdict import Image, Verdict

GPUS = {"toy1": "Toy One", "toy3": "Toy Three"}


def judge(images: Sequence[Image], gpu: ToyArch, driver: str | None) -> Verdict:
    runs = any(image.arch == gpu for image in images)
    return Verdict(runs, f"it has {'' if runs else 'no '}code for {gpu}")
