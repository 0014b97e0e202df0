from gpuyard.audit.verdict import Verdict

GPUS = {"toy1": "Toy One", "toy3": "Toy Three"}


def judge(images, gpu, driver):
    runs = any(image.arch == gpu for image in images)
    return Verdict(runs, f"it has {'' if runs else 'no '}code for {gpu}")
