"""`redraft explain`: the causes of the failures in a run, and the checks that would catch them."""
