"""The routing policy. Pure: no I/O, no framework, and the clock is passed in."""
