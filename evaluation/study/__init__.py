"""Human evaluation: building a study from samples, assigning its items to raters, and aggregating their votes."""
