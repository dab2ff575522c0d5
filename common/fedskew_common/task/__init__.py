"""What the rows mean: the inputs, and the target that is predicted from them."""
