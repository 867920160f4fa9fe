"""Several looks at an image know more than one: labels to learn from, and to judge a model by."""
