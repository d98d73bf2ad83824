"""From HTML to blocks of visible text."""
