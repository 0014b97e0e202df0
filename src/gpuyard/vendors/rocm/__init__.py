"""ROCm toolchains: unpacked from Debian packages, or already installed."""
