"""The server behind `gearshift serve`."""
