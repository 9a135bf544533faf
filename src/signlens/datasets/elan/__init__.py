"""ELAN annotations: .eaf files and tab-delimited exports."""
