"""Finding the places most like a chip, an image or a coordinate."""
