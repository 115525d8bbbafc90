"""What several families of packs share."""
