"""Third-party libraries, built by Conan from the recipes in third_party/."""
