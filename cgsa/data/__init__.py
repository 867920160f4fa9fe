"""Images, annotations and the views that training sees."""
