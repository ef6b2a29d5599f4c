"""The web viewer that `sevenlink view` serves on 127.0.0.1.

It reaches the store only through `sevenlink.api`, and builds its pages from the parts in `report/`.
"""
