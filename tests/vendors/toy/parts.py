from gpuyard.vendors.toy import archs, binary, compat, devices, libraries, toolkit

from gpuyard.vendors.protocol import Parts

PARTS = Parts[archs.ToyArch](
    archs=archs,
    binary=binary,
    compat=compat,
    devices=devices,
    libraries=libraries,
    toolkit=toolkit,
)
