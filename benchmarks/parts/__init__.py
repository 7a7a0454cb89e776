"""One module per part. Each has `measure`, which returns its figures or raises WrongOutputError."""
