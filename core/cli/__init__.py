"""What the two command lines share. With their own `cli` packages, the only code that prints."""
