"""Files in and out: bounded reading, atomic writing, the output rule, and the model file."""
