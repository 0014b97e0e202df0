from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="square",
    version="1.0",
    ext_modules=[CUDAExtension("square", ["binding.cpp", "square.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
