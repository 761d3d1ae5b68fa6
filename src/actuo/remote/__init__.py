"""A policy at the other end of a socket: the protocol, which the server shares, and the client."""
