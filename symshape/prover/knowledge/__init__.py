"""What is known without a search: facts, the range of each node, and what each atom means."""
