"""Each feature through each interface, beside its floor."""
