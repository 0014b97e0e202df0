"""What runs in place of each compiler.

It starts once or twice for every source, so it uses the standard library alone, and leaves even
`re`, `pathlib` and `subprocess` to the paths that compile device code.
"""
