"""Cross-validated training and scoring of candidates: candidates in, trials out."""
