"""What was measured of a judge: against labels, against itself, and under variations."""
