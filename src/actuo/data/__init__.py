"""Datasets: one reader per format behind one interface, and what training needs of them."""
