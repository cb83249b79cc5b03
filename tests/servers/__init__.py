"""Scripted loopback servers that speak the providers' wire formats and refuse what the providers refuse."""

from .provider import Provider
from .script import Call, Failure, Raw, Reply, Request
from .systemone import SystemOne

__all__ = ["Call", "Failure", "Provider", "Raw", "Reply", "Request", "SystemOne"]
