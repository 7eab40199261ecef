"""Reading and writing snapshot archives and image archives."""
