"""Services that all engines share: seeds, deadlines, workers, progress, compilation and atomic writes."""
