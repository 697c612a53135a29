"""Import labelled images once into a memory-mapped store, in a canonical order."""
