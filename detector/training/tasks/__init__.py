"""What a training step optimises, for each kind of run."""
