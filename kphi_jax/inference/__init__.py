"""The eager verbs: they check their input, run the engine, and return NumPy results."""
