"""Task sequences: the stage of each prediction, and the metrics of the accuracy matrix."""
