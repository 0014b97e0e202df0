"""Pin SDK rows from a vendor's own index."""
