"""Learn a router from outcomes."""
