"""The documents' own files: where they are kept, and how the workers learn of them."""
