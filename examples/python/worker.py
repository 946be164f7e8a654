"""Writes to a store only while it holds a campaign, with the epoch on every write.

Usage: worker.py ELECTD_ENDPOINT STORE_ADDRESS NAME
"""

import socket
import sys

import electd

endpoint, address, name = sys.argv[1:]
host, port = address.rsplit(":", 1)
with socket.create_connection((host, int(port))) as store, electd.Client(endpoint) as client:
    while True:
        with client.campaign() as guard:  # Waits to win; leaving resigns.
            count = 0
            while guard.valid and not guard.stop_requested:
                count += 1
                store.sendall(f"{guard.epoch} {name} {count}\n".encode())
                guard.sleep(0.02)
