"""A demonstration on drawn scenes, which needs no data set and no download."""
