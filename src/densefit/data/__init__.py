"""From a user's arrays, frames and files to typed columns, labels and splits."""
