"""What a repair tells the step that it runs again."""
