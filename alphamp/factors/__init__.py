"""Factor kinds: their parameters, and how they contract with incoming cavities."""
