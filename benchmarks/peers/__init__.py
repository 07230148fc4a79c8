"""The peers and the floor: their pinned versions, how they are installed, and how each is driven."""
