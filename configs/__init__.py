"""The configs that `dasgd run NAME` finds by name."""
