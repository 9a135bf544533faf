"""Detection and tracking of hands and faces, and versioned hand features."""
