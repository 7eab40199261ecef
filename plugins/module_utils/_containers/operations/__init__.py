"""What each module does to a cluster in containers, once its options are parsed."""
