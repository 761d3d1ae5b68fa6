"""Serves a policy over openpi's websocket protocol."""
