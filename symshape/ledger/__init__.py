"""What an environment holds: symbols, values, facts and guards, and the sizes that these accept."""
