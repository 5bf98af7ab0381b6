"""What the back ends for every cut of `Ranks` share."""
