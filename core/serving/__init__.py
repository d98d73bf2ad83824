"""What both applications' HTTP servers share. All but `access` needs the `serve` extra."""
