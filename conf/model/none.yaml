# For trainers that keep their own dimensions.
